//! An MCP server, in the one shape that every program, the gateway and the broker start from.

mod approval;
mod document;
mod oauth;
mod origin;
pub(crate) mod read;
mod rules;
mod tool_filter;
mod transport;

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;

use super::{Template, UrlTemplate};
use crate::diagnostic::{Invalid, Pointer};
use crate::net::{Endpoint, HostEntry, HttpUrl};
use crate::secret::{Injection, SecretName};
use crate::text::{is_word, string_type};
pub use approval::Approval;
use document::ServerDocument;
pub use oauth::{OAuthSettings, RelaxedChecks};
pub use origin::{Origin, OriginKind};
pub use tool_filter::ToolFilter;
pub use transport::{Remote, Slot, Stdio, Transport, TransportKind};

/// An MCP server. It serializes to its normal form in a document, without its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "ServerDocument")]
#[non_exhaustive]
pub struct McpServer {
    /// The server's name, which its tools' names start with.
    pub name: ServerName,
    /// Who defined the server, and where.
    pub origin: Origin,
    /// How the server is reached.
    pub transport: Transport,
    /// The time that one tool call may take, in milliseconds.
    pub timeout_ms: Option<u32>,
    /// The time that the server may take to start, in milliseconds.
    pub connect_timeout_ms: Option<u32>,
    /// Which of its tools the agent gets.
    pub tools: ToolFilter,
    /// Which of those run without a question.
    pub approval: Approval,
    /// What AstraBox and the embedder act on, and no program sees.
    pub platform: PlatformFields,
}

/// The fields of a server that are never written to a home.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlatformFields {
    /// A disabled server is left out of the home, and needs no host.
    pub disabled: bool,
    /// All that a command connects to. Without this list, that can't be known.
    pub hosts: Option<Vec<HostEntry>>,
    /// How the gateway signs in to the server.
    pub oauth: Option<OAuthSettings>,
    /// The embedder's credential provider. Only an administrator may set it.
    pub provider: Option<String>,
    /// The URL that the server's secrets are kept under, in place of its own. Only an
    /// administrator may set it.
    pub credential_target_url: Option<HttpUrl>,
}

impl McpServer {
    /// A Streamable HTTP server with nothing but a URL.
    pub fn http(name: ServerName, origin: Origin, url: HttpUrl) -> Self {
        Self {
            name,
            origin,
            transport: Transport::Http(Remote { url: url.into(), headers: BTreeMap::new() }),
            timeout_ms: None,
            connect_timeout_ms: None,
            tools: ToolFilter::default(),
            approval: Approval::NONE,
            platform: PlatformFields::default(),
        }
    }

    /// The scheme, host and port of its URL. `None` if it is a command.
    pub fn remote_origin(&self) -> Option<&HttpUrl> {
        self.transport.remote().map(|remote| remote.url.origin())
    }

    /// The host that a command such as `npx mcp-remote URL` connects to, unless that is loopback.
    pub(crate) fn bridged_endpoint(&self) -> Option<Endpoint> {
        const BRIDGES: [&str; 3] = ["mcp-remote", "mcp-proxy", "supergateway"];
        let Transport::Stdio(stdio) = &self.transport else { return None };
        let words = [&stdio.command].into_iter().chain(&stdio.args).map(Template::unmarked);
        let is_bridge = |word: &String| {
            let package = word.rsplit('/').next().and_then(|name| name.split('@').next());
            package.is_some_and(|package| BRIDGES.contains(&package))
        };
        let mut arguments = words.skip_while(|word| !is_bridge(word));
        let url = arguments.find_map(|word| word.parse::<UrlTemplate>().ok())?;
        Some(url.origin().endpoint().clone()).filter(|endpoint| !endpoint.host.is_loopback())
    }

    /// Every secret that it refers to, with the place.
    pub fn secrets(&self) -> impl Iterator<Item = (Pointer, &SecretName)> {
        self.transport.values().into_iter().flat_map(move |(slot, value)| {
            value.secrets().map(move |name| (slot.pointer(&self.origin), name))
        })
    }

    /// The server as a sandbox with these injections sees it: each secret is its placeholder.
    pub fn with_placeholders(&self, injections: &[Injection]) -> Self {
        let principal = self.origin.principal();
        let transport =
            self.transport.map_values(|value| value.with_placeholders(&principal, injections));
        Self { transport, ..self.clone() }
    }
}

/// A server's name: ASCII letters, digits, `-`, `_` and `.`, starting with a letter or a digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerName(String);

impl ServerName {
    /// The nearest valid name, if the text has a letter or a digit.
    pub fn nearest(text: &str) -> Option<Self> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
        let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let name = name.trim_start_matches(['-', '_', '.']);
        (!name.is_empty()).then(|| Self(name[..name.len().min(128)].to_owned()))
    }
}

impl FromStr for ServerName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_word(text, "-_.", 128) && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Ok(Self(text.to_owned()));
        }
        let message = "a server's name starts with a letter or a digit, and holds up to 128 ASCII \
                       letters, digits, `-`, `_` and `.`";
        let example = Self::nearest(text).map_or("my-server".to_owned(), |name| name.0);
        Err(Invalid::new(message, format!("name it `{example}`")))
    }
}

string_type!(ServerName, "The name of an MCP server.");
