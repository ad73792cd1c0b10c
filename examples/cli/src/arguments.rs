//! The command line's grammar.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use astrabox::agent::ServerName;
use astrabox::diagnostic::Invalid;
use astrabox::home::Owner;
use astrabox::net::{DnsName, HttpUrl};
use astrabox::program::Layout;
use astrabox::{Cache, Diagnostic, LinkStore, RelPath};
use clap::{Args, Parser, Subcommand, ValueEnum};
use ipnet::IpNet;

use crate::error::{invalid_request, system_error};
use crate::lock_file::LockFile;

/// Checks an agent's MCP servers, Skills and plugins, and writes them for its program.
#[derive(Parser)]
#[command(
    name = "astrabox",
    version,
    after_help = "Exits with 0 on success, 1 when refused or failed, 2 for wrong usage."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object, also on failure
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Show each stage and fetch with its time, and what servers write to their standard error
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Say whether an Agent is valid and allowed; fetches nothing
    Check(AgentOptions),
    /// Fetch what an Agent names, and write it to a home or a tar
    Prepare(Prepare),
    /// Show what `prepare` would change; writes neither the home nor the lock
    Plan(Plan),
    /// List the sources that have moved since they were locked; exits with 1 if there are any
    #[command(mut_arg("lock", |lock| lock.required(true).help("The lock, which is only read")))]
    Outdated(FetchOptions),
    /// Move sources in the lock to where their branches are now, and show what that changes
    Update(Update),
    /// Run an Agent in a sandbox that holds no credential; needs bubblewrap
    Run(Run),
    /// List the hosts that an Agent's sandbox must reach, or export them for a proxy
    Egress(Egress),
    /// Be one sandbox's egress proxy: keep it to its hosts, and add its credentials
    Proxy(Proxy),
    /// Serve an Agent's remote servers to one sandbox, adding their credentials
    Gateway(Gateway),
    /// Manage, sign in to and call the servers in your own and the project's mcp.json
    Mcp(crate::mcp::Options),
    /// List the programs, and what each supports
    Programs,
    /// Print a document's JSON Schema
    Schema {
        #[arg(default_value = "agent")]
        of: SchemaOf,
    },
    /// Look at or shrink the cache; safe while others use it
    Cache {
        #[command(subcommand)]
        action: CacheAction,
        #[command(flatten)]
        directory: CacheDirectory,
    },
    /// List or end the leases on a store of linked homes, or delete what has none
    Store {
        #[command(subcommand)]
        action: StoreAction,
    },
    /// List or delete people's edits that `prepare` has moved aside in a home
    Saved {
        #[command(subcommand)]
        action: SavedAction,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// What `run` starts inside the sandbox
    #[command(hide = true)]
    Inside {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum SchemaOf {
    Agent,
    Profile,
}

#[derive(Subcommand)]
pub(crate) enum CacheAction {
    /// Say how much it holds
    Info,
    /// Evict the entries that were used longest ago
    Prune {
        /// How much to keep
        #[arg(long)]
        max_mib: u64,
    },
    /// Evict everything
    Clear,
}

#[derive(Subcommand)]
pub(crate) enum StoreAction {
    /// List the leases
    List {
        /// The store
        #[arg(long, value_name = "DIR")]
        store: PathBuf,
    },
    /// End the leases of a holder, such as a home that is gone
    Release {
        /// The name that `list` shows, or a home's path
        holder: String,
        /// The store
        #[arg(long, value_name = "DIR")]
        store: PathBuf,
    },
    /// Delete what has no lease; safe while others use the store
    Prune {
        /// The store
        #[arg(long, value_name = "DIR")]
        store: PathBuf,
        /// Also spare what was used in the last so many hours
        #[arg(long, value_name = "N", default_value = "0")]
        keep_hours: u32,
    },
}

#[derive(Subcommand)]
pub(crate) enum SavedAction {
    /// List what each run has saved, oldest first
    List {
        /// The home
        #[arg(long, value_name = "DIR")]
        home: PathBuf,
    },
    /// Delete the oldest for good
    Prune {
        /// The home
        #[arg(long, value_name = "DIR")]
        home: PathBuf,
        /// How many runs' work to keep
        #[arg(long, value_name = "N")]
        keep: usize,
    },
}

#[derive(Args)]
pub(crate) struct AgentOptions {
    /// The Agent: a JSON file, unless its name ends in .yaml, .yml or .toml
    pub agent: PathBuf,
    /// The program, if the document names none
    #[arg(long, value_name = "ID")]
    pub program: Option<String>,
    /// The vault's file, with secrets and git credentials
    #[arg(long, value_name = "FILE")]
    pub vault: Option<PathBuf>,
    /// Send remote servers through the gateway that the sandbox reaches at this URL
    #[arg(long, value_name = "URL")]
    pub gateway: Option<HttpUrl>,
    /// Offer a connector for `connectors` to select
    #[arg(long, value_name = "NAME=URL", value_parser = pair::<ServerName, HttpUrl>)]
    pub connector: Vec<(ServerName, HttpUrl)>,
    /// Allow local sources inside this directory; relative ones start there
    #[arg(long, value_name = "DIR")]
    pub local_root: Option<PathBuf>,
    #[command(flatten)]
    pub network: NetworkOptions,
}

#[derive(Args, Clone)]
pub(crate) struct NetworkOptions {
    /// The RuntimeProfile's file
    #[arg(long, global = true, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// Give a name an address, in place of DNS; may be repeated
    #[arg(long, global = true, value_name = "NAME=IP", value_parser = pair::<DnsName, IpAddr>)]
    pub resolve: Vec<(DnsName, IpAddr)>,
    /// Also trust the PEM certificates in this file
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Connect through this HTTP proxy
    #[arg(long, global = true, value_name = "URL", env = "ASTRABOX_PROXY", hide_env_values = true)]
    pub proxy: Option<String>,
    /// That proxy refuses private addresses itself, so ask it for every host by name
    #[arg(long, global = true)]
    pub proxy_guards_addresses: bool,
}

#[derive(Args)]
pub(crate) struct FetchOptions {
    #[command(flatten)]
    pub agent: AgentOptions,
    #[command(flatten)]
    pub cache: CacheDirectory,
    #[command(flatten)]
    pub lock: LockFile,
    /// Fail rather than fetch
    #[arg(long)]
    pub offline: bool,
    /// Where the sandbox will see the home
    #[arg(long, value_name = "PATH")]
    pub home_path: Option<String>,
    /// Move the program's own directory to this place, given from the home
    #[arg(long, value_name = "DIR", requires = "home_path", value_parser = path_in_home)]
    pub program_dir: Option<RelPath>,
}

#[derive(Args)]
pub(crate) struct EgressProxyOptions {
    /// Set the sandbox up for the egress proxy that it reaches at this URL
    #[arg(long, value_name = "URL", requires = "ca_dir", value_parser = proxy_url)]
    pub egress_proxy: Option<HttpUrl>,
    /// The directory of that proxy's CA, which is made if need be; the home gets no key
    #[arg(long, value_name = "DIR", requires = "egress_proxy")]
    pub ca_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct StoreOptions {
    /// Keep Skills and plugins in this shared store, and give the home only links to them
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// Where the sandbox will see its part of the store [default: /mnt/astrabox]
    #[arg(long, value_name = "PATH", requires = "store")]
    pub store_path: Option<String>,
}

#[derive(Args, Clone)]
pub(crate) struct CacheDirectory {
    /// The cache's directory [default: ~/.cache/astrabox]
    #[arg(long, value_name = "DIR", env = "ASTRABOX_CACHE", global = true)]
    cache: Option<OsString>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(crate) struct Prepare {
    #[command(flatten)]
    pub fetch: FetchOptions,
    #[command(flatten)]
    pub egress_proxy: EgressProxyOptions,
    #[command(flatten)]
    pub store: StoreOptions,
    /// The home, which is created if need be
    #[arg(long, value_name = "DIR", group = "target")]
    pub home: Option<PathBuf>,
    /// Write a new home as a tar; `-` is the standard output
    #[arg(long, value_name = "FILE", group = "target")]
    pub tar: Option<PathBuf>,
    /// The owner of the tar's files
    #[arg(long, value_name = "UID:GID", value_parser = owner, conflicts_with = "home")]
    pub owner: Option<Owner>,
    /// Start the tar's paths with the home's path, as an image layer needs
    #[arg(long, requires = "home_path", conflicts_with = "home")]
    pub layer: bool,
    /// The holder of the lease that keeps the store from pruning what the home needs [default: the
    /// whole path of the home or the tar]
    #[arg(long, value_name = "NAME", requires = "store", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub lease: Option<String>,
}

#[derive(Args)]
#[command(mut_arg("lock", |lock| lock.help("Keep branches at the commits in this file")))]
pub(crate) struct Plan {
    #[command(flatten)]
    pub fetch: FetchOptions,
    #[command(flatten)]
    pub egress_proxy: EgressProxyOptions,
    #[command(flatten)]
    pub store: StoreOptions,
    /// The home
    #[arg(long, value_name = "DIR")]
    pub home: PathBuf,
    /// Also show the text that would change
    #[arg(long)]
    pub diff: bool,
    /// Exit with 1 if anything in the home would change
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
#[command(mut_arg("lock", |lock| lock.required(true).help("The lock, which is made if need be")))]
#[command(mut_arg("locked", |locked| locked.hide(true).conflicts_with("lock")))]
pub(crate) struct Update {
    #[command(flatten)]
    pub fetch: FetchOptions,
    /// The Skills, plugins or sources to move [default: all]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Also show the text that changes
    #[arg(long)]
    pub diff: bool,
    /// Show it all, and leave the lock as it is
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub(crate) struct Egress {
    #[command(flatten)]
    pub fetch: FetchOptions,
    /// Export the sandbox's whole policy
    #[arg(long)]
    pub format: Option<ExportFormat>,
    /// Also allow the hosts that only fetching needs, for a sandbox that prepares itself
    #[arg(long, requires = "format")]
    pub with_fetch_hosts: bool,
    /// For Cilium: the policy's name, and the value of its pods' label `astrabox/sandbox`
    #[arg(long, default_value = "sandbox")]
    pub name: DnsName,
    /// For Cilium: the domain of the cluster's services
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    pub cluster_domain: DnsName,
    /// For Cilium: a network of the cluster's pods or services; may be repeated
    #[arg(long, value_name = "CIDR")]
    pub cluster_network: Vec<IpNet>,
    /// For Cilium: a search domain that pods have beside the cluster's; may be repeated
    #[arg(long, value_name = "DOMAIN")]
    pub search_domain: Vec<DnsName>,
}

#[derive(Args)]
pub(crate) struct Gateway {
    #[command(flatten)]
    pub fetch: FetchOptions,
    /// A loopback address and port, or `unix:PATH`
    #[arg(long, value_name = "ADDR")]
    pub listen: String,
    /// Log each call to the standard error, without its arguments
    #[arg(long)]
    pub log: bool,
}

#[derive(Args)]
pub(crate) struct Proxy {
    #[command(flatten)]
    pub fetch: FetchOptions,
    /// A loopback address and port, or `unix:PATH`; with `--gateway` it serves that too
    #[arg(long, value_name = "ADDR")]
    pub listen: String,
    /// The directory of ca.pem and ca-key.pem, which are made if they are absent
    #[arg(long, value_name = "DIR")]
    pub ca_dir: PathBuf,
    /// Log each decision to the standard error
    #[arg(long)]
    pub log: bool,
}

#[derive(Args)]
#[command(after_help = "Exits with the command's code, or with 1 if the sandbox can't be started.")]
#[command(mut_arg("gateway", |gateway| gateway.hide(true)))]
pub(crate) struct Run {
    #[command(flatten)]
    pub fetch: FetchOptions,
    #[command(flatten)]
    pub store: StoreOptions,
    /// The home, which is kept [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The writable current directory, which the program trusts [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub workdir: Option<PathBuf>,
    /// Mount this directory read-only, at the same path; may be repeated
    #[arg(long, value_name = "DIR")]
    pub share: Vec<PathBuf>,
    /// The directory of the proxy's CA [default: a new CA, which is never stored]
    #[arg(long, value_name = "DIR")]
    pub ca_dir: Option<PathBuf>,
    /// Log each decision of the proxy, and each call through the gateway, to the standard error
    #[arg(long)]
    pub log: bool,
    /// What to run in the sandbox [default: the Agent's program]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ExportFormat {
    Json,
    Squid,
    Cilium,
}

impl StoreOptions {
    pub(crate) fn open(&self) -> Result<Option<LinkStore>, Diagnostic> {
        let Some(directory) = &self.store else { return Ok(None) };
        let mut store = open_store(directory)?;
        if let Some(path) = &self.store_path {
            store = store.mounted_at(path).map_err(|why| invalid_request(why.message, why.help))?;
        }
        Ok(Some(store))
    }

    pub(crate) fn add_to(&self, layout: Layout) -> Result<Layout, Diagnostic> {
        Ok(match self.open()? {
            Some(store) => layout.linked_to(store),
            None => layout,
        })
    }
}

pub(crate) fn open_store(directory: &Path) -> Result<LinkStore, Diagnostic> {
    LinkStore::new(directory).map_err(|error| system_error("use the store", error))
}

impl CacheDirectory {
    pub(crate) fn open(&self) -> Result<Cache, Diagnostic> {
        self.path().map(Cache::new)
    }

    pub(crate) fn path(&self) -> Result<PathBuf, Diagnostic> {
        // An empty variable counts as one that isn't set.
        if let Some(directory) = self.cache.as_ref().filter(|path| !path.is_empty()) {
            return Ok(PathBuf::from(directory));
        }
        match user_cache_directory() {
            Some(directory) => Ok(directory.join("astrabox")),
            None => Err(invalid_request("there is no place for the cache", "give `--cache DIR`")),
        }
    }
}

/// Where the XDG Base Directory Specification puts caches. It says to ignore a relative path.
fn user_cache_directory() -> Option<PathBuf> {
    match std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(directory) if directory.is_absolute() => Some(directory),
        _ => Some(std::env::home_dir()?.join(".cache")),
    }
}

/// Parses `KEY=VALUE`.
fn pair<K, V>(text: &str) -> Result<(K, V), String>
where
    K: FromStr<Err: ToString>,
    V: FromStr<Err: ToString>,
{
    let (key, value) = text.split_once('=').ok_or("it has no `=`")?;
    let key = K::from_str(key).map_err(|why| why.to_string())?;
    let value = V::from_str(value).map_err(|why| why.to_string())?;
    Ok((key, value))
}

/// Parses `UID:GID`.
fn owner(text: &str) -> Result<Owner, &'static str> {
    if let Some((uid, gid)) = text.split_once(':')
        && let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse())
    {
        return Ok(Owner { uid, gid });
    }
    Err("write two numbers, as in 1000:1000")
}

fn proxy_url(text: &str) -> Result<HttpUrl, &'static str> {
    text.parse().map_err(|_| "write `http://host:port`")
}

fn path_in_home(text: &str) -> Result<RelPath, String> {
    if text.starts_with(['/', '~']) {
        return Err("give it from the home, as in `.config/agent`".to_owned());
    }
    text.parse().map_err(|why: Invalid| why.to_string())
}
