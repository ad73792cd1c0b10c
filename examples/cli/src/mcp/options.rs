//! The grammar of `astrabox mcp`.

use std::path::{Path, PathBuf};

use astrabox::agent::ServerName;
use astrabox::mcp::scopes::{Recipe, Scope};
use astrabox::net::HttpUrl;
use clap::{Args, Subcommand};

use super::callback::RedirectUri;
use crate::arguments::{AgentOptions, CacheDirectory, FetchOptions, NetworkOptions};
use crate::lock_file::LockFile;

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    pub(super) action: Action,
    /// Work on the project's file, ./.astrabox/mcp.json, and not on ~/.astrabox/mcp.json
    #[arg(long, global = true)]
    project: bool,
    /// Work on ~/.astrabox/mcp.json, also where the project has a server of the same name
    #[arg(long, global = true, conflicts_with = "project")]
    user: bool,
    /// Use this mcp.json in place of both
    #[arg(long, global = true, value_name = "FILE", env = "ASTRABOX_MCP_CONFIG")]
    #[arg(conflicts_with_all = ["user", "project"])]
    pub(super) config: Option<PathBuf>,
    /// For login, logout, tools and call: use the servers of this ABox configuration instead
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "config")]
    pub(super) abox: Option<PathBuf>,
    /// Trust all of the project's servers without approval
    #[arg(long, global = true, env = "ASTRABOX_MCP_ALLOW_PROJECT", value_parser = is_yes)]
    pub(super) trust_project: bool,
    #[arg(from_global)]
    pub(super) verbose: bool,
    #[command(flatten)]
    pub(super) network: NetworkOptions,
}

#[derive(Subcommand)]
pub(super) enum Action {
    /// Add a server
    Add {
        name: ServerName,
        #[command(flatten)]
        recipe: RecipeOptions,
    },
    /// List the servers, and which wait for approval; starts none
    List,
    /// Remove a server
    Remove { name: String },
    /// Switch a server, or one of its tools, on
    Enable(ServerOrTool),
    /// Switch a server, or one of its tools, off
    Disable(ServerOrTool),
    /// Let one of the project's servers start, until it changes
    Approve { name: String },
    /// Connect, and list the tools
    Tools {
        /// List only the budget of tools for this request
        #[arg(long, value_name = "TEXT")]
        query: Option<String>,
    },
    /// Call a tool
    Call {
        #[arg(value_name = "SERVER__TOOL")]
        tool: String,
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Sign in to a remote server
    Login {
        #[command(flatten)]
        how: Box<LoginOptions>,
        #[command(flatten)]
        target: RemoteServer,
    },
    /// Sign out, and have the provider revoke the tokens
    Logout(RemoteServer),
}

#[derive(Args)]
pub(super) struct ServerOrTool {
    pub(super) name: String,
    pub(super) tool: Option<String>,
}

#[derive(Args)]
pub(super) struct RemoteServer {
    /// The server's name, or for logout its URL
    pub(super) name: String,
    /// Take the server from this Agent, for `astrabox gateway`; a plugin's is PLUGIN.SERVER
    #[arg(long, value_name = "FILE")]
    pub(super) agent: Option<PathBuf>,
    #[command(flatten, next_help_heading = "To fetch the Agent's plugins")]
    plugins: PluginOptions,
}

#[derive(Args)]
struct PluginOptions {
    /// The program, if the document names none
    #[arg(long, value_name = "ID", requires = "agent")]
    program: Option<String>,
    /// The vault's file
    #[arg(long, value_name = "FILE", requires = "agent")]
    vault: Option<PathBuf>,
    /// Allow local sources inside this directory
    #[arg(long, value_name = "DIR", requires = "agent")]
    local_root: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheDirectory,
    #[command(flatten)]
    lock: LockFile,
}

#[derive(Args)]
pub(super) struct LoginOptions {
    /// Store the token in this variable, in place of OAuth
    #[arg(long, value_name = "VARIABLE")]
    pub(super) token_env: Option<String>,
    /// A scope to ask for; may be repeated
    #[arg(long)]
    pub(super) scope: Vec<String>,
    /// The variable with the secret of the server's `oauth.client_id`
    #[arg(long, value_name = "VARIABLE")]
    pub(super) client_secret_env: Option<String>,
    /// The URL of a client metadata document
    #[arg(long, value_name = "URL")]
    pub(super) client_metadata_url: Option<HttpUrl>,
    /// The port of the redirect, for a client that is registered with one
    #[arg(long, default_value_t = 0)]
    pub(super) port: u16,
    /// The whole redirect, for a client that is registered with another host or path, such as
    /// `http://localhost:3118/callback`
    #[arg(long, value_name = "URL", conflicts_with = "port")]
    pub(super) redirect_uri: Option<RedirectUri>,
    /// Only print the provider's page; don't open it with $BROWSER
    #[arg(long)]
    pub(super) no_browser: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("recipe").required(true).multiple(true))]
pub(super) struct RecipeOptions {
    /// Run this package of PyPI with uvx
    #[arg(long, value_name = "PACKAGE", group = "recipe", group = "kind")]
    uvx: Option<String>,
    /// Run this Python script
    #[arg(long, value_name = "SCRIPT", group = "recipe", group = "kind")]
    python: Option<PathBuf>,
    /// Run this package of npm with npx
    #[arg(long, value_name = "PACKAGE", group = "recipe", group = "kind")]
    npx: Option<String>,
    /// Connect to this Streamable HTTP server
    #[arg(long, value_name = "URL", group = "recipe", group = "kind", conflicts_with = "words")]
    http: Option<String>,
    /// Connect to this SSE server
    #[arg(long, value_name = "URL", group = "recipe", group = "kind", conflicts_with = "words")]
    sse: Option<String>,
    /// After `--`: any command, or the arguments of the package or script
    #[arg(value_name = "COMMAND", group = "recipe")]
    words: Vec<String>,
}

impl Options {
    /// The one file to work on, if the command line names one.
    pub(super) fn scope(&self) -> Option<Scope> {
        if self.project {
            Some(Scope::Project)
        } else if self.user {
            Some(Scope::User)
        } else {
            None
        }
    }
}

impl RemoteServer {
    /// The options of `astrabox gateway` for this Agent.
    pub(super) fn fetch_options(&self, agent: &Path, network: &NetworkOptions) -> FetchOptions {
        let PluginOptions { program, vault, local_root, cache, lock } = &self.plugins;
        let agent = AgentOptions {
            agent: agent.to_owned(),
            program: program.clone(),
            vault: vault.clone(),
            gateway: None,
            connector: Vec::new(),
            local_root: local_root.clone(),
            network: network.clone(),
        };
        FetchOptions {
            agent,
            cache: cache.clone(),
            lock: lock.clone(),
            offline: false,
            home_path: None,
            program_dir: None,
        }
    }
}

impl Action {
    /// Whether this talks to servers, and not just reads or edits the files.
    pub(super) fn connects(&self) -> bool {
        matches!(
            self,
            Self::Tools { .. } | Self::Call { .. } | Self::Login { .. } | Self::Logout(_)
        )
    }
}

/// Whatever isn't plainly a yes is a no.
fn is_yes(text: &str) -> Result<bool, std::convert::Infallible> {
    Ok(["1", "true", "yes", "on"].contains(&text.to_ascii_lowercase().as_str()))
}

impl RecipeOptions {
    /// How to run or reach the server, for the file of this scope.
    pub(super) fn recipe(&self, scope: Scope) -> Recipe {
        let with_arguments = |first: &str| [&[first.to_owned()], self.words.as_slice()].concat();
        match self {
            Self { uvx: Some(package), .. } => Recipe::Uvx(with_arguments(package)),
            Self { npx: Some(package), .. } => Recipe::Npx(with_arguments(package)),
            Self { python: Some(script), .. } => {
                Recipe::Python(with_arguments(&script_path(script, scope).to_string_lossy()))
            }
            Self { http: Some(url), .. } => Recipe::Http(url.clone()),
            Self { sse: Some(url), .. } => Recipe::Sse(url.clone()),
            Self { words, .. } => Recipe::Command(words.clone()),
        }
    }
}

/// The user's servers start in whichever project is current, so their scripts get absolute paths.
fn script_path(script: &Path, scope: Scope) -> PathBuf {
    match std::path::absolute(script) {
        Ok(absolute) if scope == Scope::User => absolute,
        _ => script.to_owned(),
    }
}
