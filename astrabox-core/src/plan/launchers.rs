//! Has the package of an `npx` or `uvx` server fetched before the program starts, so that the
//! server itself asks no registry.
//!
//! Each package gets a directory of its own, which the server's `env` names. If the fetch was never
//! run, or has failed, the launcher finds that empty and downloads as it always would. A cache that
//! all packages share wouldn't do: npm would trust its old listings, and miss a newer dependency.

use std::collections::{BTreeMap, BTreeSet};

use super::downloads::launcher_of;
use crate::agent::{McpServer, Part, Stdio, Template, Transport, Variable};
use crate::files::{Digest, RelPath};
use crate::net::{Ecosystem, RuntimeProfile};
use crate::program::script::{in_home, quoted};
use crate::program::{Declaration, Layout};

/// The variables that a server gets. They only say where its package is.
pub(crate) const VARIABLES: [&str; 5] =
    [NPM_CACHE, NPM_OFFLINE, NPM_NOTIFIER, UV_TOOLS, UV_BYTECODE];
const NPM_CACHE: &str = "NPM_CONFIG_CACHE";
const NPM_OFFLINE: &str = "NPM_CONFIG_PREFER_OFFLINE";
const NPM_NOTIFIER: &str = "NPM_CONFIG_UPDATE_NOTIFIER";
const UV_TOOLS: &str = "UV_TOOL_DIR";
/// `uvx` uses an installed tool only if it was installed with the same settings.
const UV_BYTECODE: &str = "UV_COMPILE_BYTECODE";

/// How the names of launchers' own variables start.
const SETTING_PREFIXES: [&str; 4] = ["NPM_", "UV_", "PIP_", "XDG_"];
/// Sets `$limit` to the words that end a command after five minutes, if the sandbox has them.
const FIND_LIMIT: &str = "limit=; command -v timeout >/dev/null && limit='timeout 300'; ";
/// What `timeout` then exits with: GNU's, and BusyBox's.
const TIMED_OUT: &str = "124|143";
/// How many packages one command fetches side by side.
const AT_ONCE: usize = 16;
/// Bytes in the words that say what one server fetches. Real ones have a few dozen.
const LONGEST_REQUEST: usize = 1024;

/// Knows which servers of one plan are fetched ahead.
#[derive(Clone, Copy)]
pub(super) struct Launchers<'a> {
    pub program: &'a Declaration,
    pub layout: &'a Layout,
    pub profile: &'a RuntimeProfile,
    /// The Agent's `env`.
    pub env: &'a BTreeMap<String, String>,
}

/// What one server's launcher would download.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Download {
    ecosystem: Ecosystem,
    /// The launcher, as the server names it.
    command: String,
    /// The arguments that name the packages, as `npx` or `uv tool install` takes them.
    request: Vec<String>,
    /// The name of a command that the launcher would run instead, if the sandbox has it.
    unless_installed: Option<String>,
}

impl Launchers<'_> {
    /// The server with the variables that lead its launcher to what was fetched ahead.
    pub(super) fn lead_to_download(self, mut server: McpServer) -> McpServer {
        let (Some(download), Transport::Stdio(stdio)) =
            (self.download_of(&server), &mut server.transport)
        else {
            return server;
        };
        let directory = download.directory();
        let variables = match download.ecosystem {
            Ecosystem::Npm => vec![
                (NPM_CACHE, Template::literal(format!("~/{directory}"))),
                (NPM_OFFLINE, Template::literal("true")),
                (NPM_NOTIFIER, Template::literal("false")),
            ],
            // `uvx` then passes over what is installed, but finds the files in uv's own cache.
            Ecosystem::Pypi if asks_for_latest(&stdio.args) => Vec::new(),
            Ecosystem::Pypi => {
                vec![(UV_TOOLS, self.whole_path(&directory)), (UV_BYTECODE, Template::literal("1"))]
            }
        };
        stdio.env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        server
    }

    /// The commands that fetch these servers' packages. They never fail: a server whose package
    /// can't be had costs only itself.
    pub(super) fn commands<'s>(
        self,
        servers: impl Iterator<Item = &'s McpServer>,
    ) -> Vec<Vec<String>> {
        let downloads: BTreeSet<Download> =
            servers.filter_map(|server| self.download_of(server)).collect();
        let jobs: Vec<String> =
            downloads.iter().map(|download| format!("{{ {}; }} & ", download.script())).collect();
        let command = |jobs: &[String]| {
            let script = format!("{FIND_LIMIT}{}wait", jobs.concat());
            vec!["/bin/sh".to_owned(), "-c".to_owned(), script]
        };
        jobs.chunks(AT_ONCE).map(command).collect()
    }

    /// `None` unless it is certain what the launcher would download, and that it can.
    fn download_of(self, server: &McpServer) -> Option<Download> {
        let (launcher, ecosystem) = launcher_of(server)?;
        let Transport::Stdio(Stdio { command, args, env, cwd: None }) = &server.transport else {
            return None;
        };
        let has_registry = self.profile.registries.contains_key(&ecosystem)
            || !self.profile.networking.is_limited();
        let is_ours = |name: &String| VARIABLES.iter().any(|ours| ours.eq_ignore_ascii_case(name));
        if self.program.export_only
            || !has_registry
            || env.keys().any(|name| is_launcher_setting(name))
            || self.env.keys().any(is_ours)
        {
            return None;
        }
        let words = args.iter().map(Template::as_literal);
        let (request, unless_installed) = match launcher {
            "npx" => read_npx(words)?,
            "uvx" => (read_uvx(words)?, None),
            _ => return None,
        };
        let command = command.as_literal()?.to_owned();
        let length: usize = request.iter().chain([&command]).map(String::len).sum();
        (length <= LONGEST_REQUEST).then_some(Download {
            ecosystem,
            command,
            request,
            unless_installed,
        })
    }

    /// uv expands no `~`.
    fn whole_path(self, directory: &RelPath) -> Template {
        match self.layout.sandbox_home() {
            Some(home) => Template::literal(format!("{home}/{directory}")),
            None => Template::from_iter([
                Part::Variable(Variable { name: "HOME".to_owned(), default: None }),
                Part::Text(format!("/{directory}")),
            ]),
        }
    }
}

impl Download {
    fn directory(&self) -> RelPath {
        let digest = Digest::of_parts(&self.request);
        RelPath::trusted(format!(".cache/astrabox-servers/{}-{digest:.16}", self.ecosystem))
    }

    /// Fetches the newest version that the request allows, and runs nothing of it but its install
    /// scripts. Neither those nor a registry that is down may hold the sandbox up for long, and
    /// what is cut short is deleted, since the launcher would take it for whole.
    fn script(&self) -> String {
        let directory = in_home(&self.directory());
        let request = Vec::from_iter(self.request.iter().map(|word| quoted(word))).join(" ");
        let fetch = match self.ecosystem {
            Ecosystem::Npm => format!(
                "{NPM_CACHE}={directory} $limit {} --yes --no-audit --no-update-notifier \
                 --loglevel=error --fetch-retries=0 --fetch-timeout=60000 {request} -- true",
                quoted(&self.command)
            ),
            Ecosystem::Pypi => {
                let uv_beside_uvx = quoted(self.command.trim_end_matches('x'));
                format!(
                    "{UV_TOOLS}={directory} UV_TOOL_BIN_DIR={directory}.bin {UV_BYTECODE}=1 \
                     UV_HTTP_RETRIES=0 $limit {uv_beside_uvx} tool install --quiet --upgrade {request}"
                )
            }
        };
        let fetch = format!("{fetch}; case $? in {TIMED_OUT}) rm -rf {directory};; esac");
        match &self.unless_installed {
            Some(name) => format!("command -v {} >/dev/null || {fetch}", quoted(name)),
            None => fetch,
        }
    }
}

/// The `--package`s that `npx` would install, and the name that may be a command of the sandbox's.
fn read_npx<'a>(
    mut words: impl Iterator<Item = Option<&'a str>>,
) -> Option<(Vec<String>, Option<String>)> {
    let mut packages = Vec::new();
    let mut may_download = false;
    let command = loop {
        match words.next()?? {
            "-y" | "--yes" => may_download = true,
            "-q" | "--quiet" | "--silent" => {}
            "-p" | "--package" => packages.push(words.next()??),
            "--" => break words.next()??,
            option if option.starts_with('-') => packages.push(option.strip_prefix("--package=")?),
            command => break command,
        }
    };
    let mut unless_installed = None;
    if packages.is_empty() {
        if !command.contains('@') {
            // Without `--yes`, a bare name is likely the project's own command, and a package of
            // that name a stranger's.
            unless_installed = Some(may_download.then_some(command)?.to_owned());
        }
        packages.push(command);
    }
    let request = packages
        .iter()
        .map(|package| is_in_npm_registry(package).then(|| format!("--package={package}")));
    Some((request.collect::<Option<_>>()?, unless_installed))
}

/// Whether this is `name` or `@scope/name`, with or without a version, and no path or URL.
fn is_in_npm_registry(package: &str) -> bool {
    let unscoped = package
        .strip_prefix('@')
        .and_then(|rest| rest.split_once('/'))
        .map_or(package, |(_, name)| name);
    is_in_registry(unscoped)
}

fn is_in_registry(package: &str) -> bool {
    const ARCHIVES: [&str; 5] = [".tgz", ".tar", ".gz", ".zip", ".whl"];
    package.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !package.contains(['/', ':'])
        && !ARCHIVES.iter().any(|ending| package.ends_with(ending))
}

/// The arguments with which `uv tool install` installs what `uvx` would run, the package last.
fn read_uvx<'a>(mut words: impl Iterator<Item = Option<&'a str>>) -> Option<Vec<String>> {
    let mut request = Vec::new();
    let mut from = None;
    let command = loop {
        let word = words.next()??;
        if !word.starts_with('-') {
            break word;
        }
        if matches!(word, "-q" | "--quiet") {
            continue;
        }
        let (option, value) = match word.split_once('=') {
            Some(joined) => joined,
            None => (word, words.next()??),
        };
        match option {
            _ if !is_in_registry(value) => return None,
            "--from" => from = Some(value),
            "-w" | "--with" => request.push(format!("--with={value}")),
            "-p" | "--python" => request.push(format!("--python={value}")),
            _ => return None,
        }
    };
    let package = from.unwrap_or(command);
    // `uvx python` starts an interpreter, and no package.
    let is_interpreter = package.split('@').next() == Some("python");
    request.push(package.trim_end_matches("@latest").to_owned());
    (is_in_registry(package) && !is_interpreter).then_some(request)
}

fn asks_for_latest(args: &[Template]) -> bool {
    args.iter().filter_map(Template::as_literal).any(|word| word.ends_with("@latest"))
}

/// Whether a server's variable may change what its launcher downloads, or from where.
fn is_launcher_setting(name: &str) -> bool {
    match name.to_ascii_uppercase().as_str() {
        "HOME" | "PATH" | "NODE_OPTIONS" | "NODE_PATH" | "NODE_AUTH_TOKEN" => true,
        name => SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
    }
}
