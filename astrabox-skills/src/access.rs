//! Who fetches, and under which rules.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use astrabox_core::diagnostic::{Code, Invalid};
use astrabox_core::files::RelPath;
use astrabox_core::internal::{GitCredentialError, Recorder, SourceRequest, Want, git_credential};
use astrabox_core::net::{HttpUrl, Repository, SourceRules};
use astrabox_core::secret::{GitCredential, Vault};
use astrabox_egress::Policy;

use crate::failure::Failure;
use crate::lock::{Lock, Locked};

/// Who fetches, and under which rules.
#[derive(Clone)]
pub struct Access {
    /// What may be dialled. It also guards the cache: nobody reads what they couldn't fetch.
    pub policy: Policy,
    /// Where git credentials come from.
    pub vault: Arc<dyn Vault>,
    /// Who asks.
    pub caller: String,
    /// Where content may come from, and whether it must be pinned.
    pub rules: SourceRules,
    /// The identity of each repository that the Agent names itself.
    pub named: Arc<BTreeSet<String>>,
    /// Pins to stay at.
    pub lock: Arc<Lock>,
    /// Whether a source that the lock lacks is refused.
    pub is_lock_complete: bool,
    /// Whether to fail rather than use the network.
    pub offline: bool,
    /// Where each fetch is reported.
    pub recorder: Recorder,
}

impl Access {
    /// What may be dialled for one source.
    pub(crate) fn policy_for(&self, request: &SourceRequest) -> Policy {
        match &request.source.repository {
            Repository::Remote(url) => self.policy.for_host(&url.endpoint().host, request.trust),
            _ => self.policy.clone(),
        }
    }

    /// The pin that is known without asking. Fails if there is none, and there must be.
    pub(crate) fn locked(&self, request: &SourceRequest) -> Result<Option<Locked>, Failure> {
        if self.is_lock_complete && self.lock.locked(request).is_none() {
            let why = Invalid::new("the lock lacks it", "add it with `astrabox update`");
            return Err(Failure::Other(Code::SourceNotPinned, why));
        }
        let locked = match request.source.revision.pin() {
            // A lock never overrules a pinned source.
            Some(pin) => Some(Locked { pin, path: RelPath::ROOT }),
            None => self.lock.locked(request),
        };
        if locked.is_none() && self.rules.pinned {
            let message =
                "the profile demands a commit or a digest, and neither it nor the lock has one";
            let help = "pin it after `@`, or make a lock with `astrabox update`";
            return Err(Failure::Other(Code::SourceNotPinned, Invalid::new(message, help)));
        }
        Ok(locked)
    }

    /// Checks a remote source against the profile's `sources`, and finds its credential. A
    /// marketplace could name any private repository, so its entry gets one only for a repository
    /// that the Agent or the profile names too.
    pub(crate) async fn admit(
        &self,
        request: &SourceRequest,
        url: &HttpUrl,
    ) -> Result<Option<GitCredential>, Failure> {
        if !self.rules.allows(url) {
            return Err(Failure::not_allowed("it"));
        }
        let repository = &request.source.repository;
        let is_named = self.named.contains(&repository.identity()) || self.rules.names(url);
        if matches!(request.want, Want::Listed(_)) && !is_named {
            return Ok(None);
        }
        let found = git_credential(&*self.vault, &self.caller, repository).await;
        found.map_err(|error| match error {
            GitCredentialError::Vault(failure) => Failure::Vault(failure),
            GitCredentialError::Conflict => {
                let why = Invalid::new(error.to_string(), "keep one of them in the vault");
                Failure::Other(Code::CredentialConflict, why)
            }
        })
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("caller", &self.caller).finish_non_exhaustive()
    }
}
