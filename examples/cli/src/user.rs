//! The person who runs the command, and where their servers and tokens are kept.

use std::path::PathBuf;
use std::sync::Arc;

use astrabox::agent::OriginKind;
use astrabox::egress::Dialer;
use astrabox::mcp::oauth::{FileTokenStore, OAuth};
use astrabox::{Diagnostic, McpServer};

use crate::error::invalid_request;

/// The name that the user's sign-ins are stored under. The command line has only one person.
pub(crate) const PERSON: &str = "local";
/// The directory of the command's own files, in the user's home and in a project.
pub(crate) const DIRECTORY: &str = ".astrabox";

pub(crate) fn home() -> Result<PathBuf, Diagnostic> {
    std::env::home_dir().ok_or_else(|| invalid_request("there is no home directory", "set HOME"))
}

pub(crate) fn tokens_file() -> Result<PathBuf, Diagnostic> {
    Ok(home()?.join(DIRECTORY).join("tokens.json"))
}

/// The user's sign-ins.
pub(crate) fn oauth(dialer: &Dialer) -> Result<OAuth, Diagnostic> {
    let store = FileTokenStore::new(tokens_file()?);
    Ok(OAuth::new(dialer.clone(), Arc::new(store)))
}

/// Whose sign-in the gateway sends to a server. An Agent's server gets the user's only if it has
/// `oauth`. A plugin's gets one that was made for it, so that no plugin comes by the user's own
/// just by naming a URL.
pub(crate) fn person_at_gateway(server: &McpServer) -> Option<String> {
    if server.origin.kind == OriginKind::Plugin {
        return Some(format!("{PERSON}:{}", server.name));
    }
    server.platform.oauth.is_some().then(|| PERSON.to_owned())
}
