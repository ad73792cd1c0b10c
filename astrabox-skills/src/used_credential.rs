//! Which git credential a source was read with, to tell later whether its caller still has it.

use std::fmt;

use astrabox_core::files::Digest;
use astrabox_core::internal::git_credential;
use astrabox_core::net::Repository;
use astrabox_core::secret::{ExposeSecret, GitCredential, Vault};

/// A credential that went with a fetch. It holds a digest of it, and shows not even that.
#[derive(Clone, PartialEq, Eq)]
pub struct UsedCredential {
    repository: Repository,
    digest: Digest,
}

impl UsedCredential {
    pub(crate) fn new(repository: &Repository, credential: &GitCredential) -> Self {
        let digest = Digest::of_parts([&credential.username, credential.token.expose_secret()]);
        Self { repository: repository.clone(), digest }
    }

    /// Whether the vault gives this caller the same one now.
    pub async fn is_current(&self, vault: &dyn Vault, caller: &str) -> bool {
        let found = git_credential(vault, caller, &self.repository).await;
        matches!(found, Ok(Some(credential)) if Self::new(&self.repository, &credential) == *self)
    }
}

impl fmt::Debug for UsedCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsedCredential")
            .field("repository", &self.repository)
            .finish_non_exhaustive()
    }
}
