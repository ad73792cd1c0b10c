//! Approvals of a project's servers. They live with the user, where a clone can't bring any.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use astrabox_core::agent::{McpServer, PlatformFields, ServerName, ToolFilter};
use astrabox_core::diagnostic::Diagnostic;
use astrabox_core::files::Digest;
use astrabox_core::net::RuntimeProfile;
use astrabox_egress::{Dialer, Policy};
use serde::Serialize;
use serde_json::json;

use super::{Scope, ScopedServer, Scopes};
use crate::file;
use crate::oauth::OAuth;

/// Why a project's server needs approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalReason {
    /// The server runs a command.
    Command,
    /// The server would be sent the user's variables or secrets.
    Variables,
    /// The server would be sent the user's stored tokens.
    Tokens,
    /// The server's host isn't public, or it has no TLS.
    Address,
}

impl ApprovalReason {
    pub(super) async fn of(
        server: &McpServer,
        dialer: &Dialer,
        oauth: &OAuth,
        person: &str,
    ) -> Option<Self> {
        let Some(remote) = server.transport.remote() else { return Some(Self::Command) };
        let public = Policy::new(&RuntimeProfile::default());
        if server.transport.values().iter().any(|(_, value)| value.as_literal().is_none()) {
            return Some(Self::Variables);
        }
        // A store that can't be read gives none. Should it come back, a server that nobody vouches
        // for still gets no credential.
        if let Ok(true) = oauth.connection(person, server, &public)?.is_signed_in().await {
            return Some(Self::Tokens);
        }
        match dialer.admit(&public, remote.url.origin()).await {
            Ok(_) => None,
            Err(_) => Some(Self::Address),
        }
    }
}

impl fmt::Display for ApprovalReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "it runs a command",
            Self::Variables => "it would be sent your variables",
            Self::Tokens => "it would be sent your tokens",
            Self::Address => "its address is not public HTTPS",
        })
    }
}

/// By project, then by server.
type Approvals = BTreeMap<String, BTreeMap<String, Digest>>;

impl Scopes {
    /// Approves a project's server as it was loaded, and so as the user saw it. Any change to what
    /// it runs or where it connects, or a move of the project, gates it again.
    pub fn approve(&self, server: &ScopedServer) -> Result<(), Diagnostic> {
        if server.scope == Scope::User {
            return Ok(());
        }
        file::update_entries(&self.trust_file(), |approvals: &mut Approvals| {
            let of_project = approvals.entry(self.project_key()).or_default();
            of_project.insert(server.server.name.to_string(), self.digest(&server.server));
        })
    }

    /// Withdraws the approval of a project's server, so that the same entry can't bring it back.
    pub(super) fn forget_approval(&self, key: &str) -> Result<(), Diagnostic> {
        let Some(name) = key.parse().ok().or_else(|| ServerName::nearest(key)) else {
            return Ok(());
        };
        let name = name.as_str();
        let project = self.project_key();
        // A file that can't be read approves nothing.
        let approvals: Approvals = file::load_entries(&self.trust_file()).unwrap_or_default();
        if !approvals.get(&project).is_some_and(|approved| approved.contains_key(name)) {
            return Ok(());
        }
        file::update_entries(&self.trust_file(), |approvals: &mut Approvals| {
            approvals.entry(project).or_default().remove(name);
            approvals.retain(|_, approved| !approved.is_empty());
        })
    }

    /// Marks as vouched for those of the project's servers that are as the user approved them.
    pub(super) fn mark_approved(&self, servers: &mut [ScopedServer]) -> Result<(), Diagnostic> {
        for scoped in servers.iter_mut() {
            scoped.vouched = self.trust_all;
        }
        let mut approvals: Approvals = file::load_entries(&self.trust_file())?;
        let approved = approvals.remove(&self.project_key()).unwrap_or_default();
        for ScopedServer { server, vouched, .. } in servers {
            *vouched |= approved.get(server.name.as_str()) == Some(&self.digest(server));
        }
        Ok(())
    }

    /// A digest of all that decides what runs. Switches, filters and timeouts may change freely.
    fn digest(&self, server: &McpServer) -> Digest {
        let mut essential = server.clone();
        essential.timeout_ms = None;
        essential.connect_timeout_ms = None;
        essential.tools = ToolFilter::default();
        essential.platform = PlatformFields::default();
        essential.platform.oauth.clone_from(&server.platform.oauth);
        Digest::of_value(&json!([self.project_key(), essential]))
    }

    /// The project's path, with any byte that is not ASCII escaped.
    fn project_key(&self) -> String {
        let Some(path) = &self.project else { return String::new() };
        path.as_os_str().as_encoded_bytes().escape_ascii().to_string()
    }

    fn trust_file(&self) -> PathBuf {
        self.home.join(&self.directory).join("trust.json")
    }
}
