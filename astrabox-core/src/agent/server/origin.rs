//! Who defined a server, and where in the Agent that shows.

use serde::{Deserialize, Serialize};

use crate::agent::Trust;
use crate::diagnostic::Pointer;
use crate::secret::Principal;

/// Who defined a server, and where in the Agent that shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Who defined the server.
    pub kind: OriginKind,
    /// The server's own entry in the Agent, or the entry that selects it.
    pub pointer: Pointer,
    /// How the document spells `url`.
    pub(super) url_key: &'static str,
    /// The caller on whose behalf it is used. Empty until a check, or the embedder, names one.
    caller: String,
}

/// Who defined an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OriginKind {
    /// The Agent's author.
    Own,
    /// An administrator, in a catalog.
    Catalog,
    /// A workspace, in a catalog.
    Workspace,
    /// The embedder, as a connector.
    Connector,
    /// A fetched plugin.
    Plugin,
}

impl OriginKind {
    /// How far an extension of this origin is trusted.
    pub fn trust(self) -> Trust {
        match self {
            Self::Catalog | Self::Connector => Trust::Administrator,
            Self::Own | Self::Workspace | Self::Plugin => Trust::Untrusted,
        }
    }
}

impl Origin {
    /// The origin of a server that `kind` defined, and that the Agent has at `pointer`.
    pub fn new(kind: OriginKind, pointer: Pointer) -> Self {
        Self { kind, pointer, url_key: "url", caller: String::new() }
    }

    /// Says on whose behalf the server is used. Checking an Agent does this for all its servers.
    pub fn set_caller(&mut self, caller: &str) {
        caller.clone_into(&mut self.caller);
    }

    /// On whose behalf the server is used.
    pub fn caller(&self) -> &str {
        &self.caller
    }

    /// How far the server is trusted.
    pub fn trust(&self) -> Trust {
        self.kind.trust()
    }

    /// Whose secrets the server's references mean.
    pub fn principal(&self) -> Principal {
        match self.trust() {
            Trust::Administrator => Principal::Administrator,
            Trust::Untrusted => Principal::Caller(self.caller.clone()),
        }
    }

    /// The pointer to one of the server's fields, or to its selection if it is defined elsewhere.
    pub fn field(&self, steps: &[&str]) -> Pointer {
        if self.kind != OriginKind::Own {
            return self.pointer.clone();
        }
        if steps == ["url"] {
            return self.pointer.join(self.url_key);
        }
        steps.iter().fold(self.pointer.clone(), |pointer, step| pointer.join(step))
    }
}
