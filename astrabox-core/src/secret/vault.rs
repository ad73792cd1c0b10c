//! The embedder's store of credentials, which stays outside the sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{BackendError, Code, Diagnostic, Pointer};
use crate::files::Digest;
use crate::net::Repository;
use crate::secret::{GitCredential, RequestLine, SecretName, SecretRule};

/// The embedder's store of credentials. Every call says on whose behalf it is made.
#[async_trait]
pub trait Vault: Send + Sync {
    /// The secret that `principal` has under this name, with the rule that holds for it now.
    ///
    /// Return `None` both if there is no such secret and if the principal may not use it, so that
    /// names can't be probed. This is called for each request that carries the secret.
    async fn secret(
        &self,
        principal: &Principal,
        name: &SecretName,
    ) -> Result<Option<Secret>, BackendError>;

    /// The rule of the secret that [`secret`](Self::secret) would return.
    ///
    /// Checking and preparing call only this. Override it if reading a value is costly or audited.
    async fn rule(
        &self,
        principal: &Principal,
        name: &SecretName,
    ) -> Result<Option<SecretRule>, BackendError> {
        let secret = self.secret(principal, name).await?;
        Ok(secret.map(|secret| secret.rule().clone()))
    }

    /// The git credentials that `caller` may use. It may return more than those for `repository`:
    /// AstraBox does the matching.
    async fn git_credentials(
        &self,
        caller: &str,
        repository: &Repository,
    ) -> Result<Vec<GitCredential>, BackendError>;
}

/// Whose secret a name refers to. The same name may mean another secret for each principal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    /// The caller whose Agent names the secret, as the context gives them.
    Caller(String),
    /// The deployment's administrators, whose catalog entry or configuration names the secret.
    Administrator,
}

impl Principal {
    /// The text that stands for this principal's secret in a sandbox.
    ///
    /// One sandbox may use an administrator's secret and its caller's under the same name, so
    /// their placeholders differ. All callers get the same one, as no sandbox has two callers.
    pub fn placeholder(&self, name: &SecretName) -> String {
        match self {
            Self::Caller(_) => name.placeholder(),
            Self::Administrator => {
                let digest = Digest::of_parts(["administrator's placeholder", name.as_str()]);
                format!("astrabox-secret-{digest:.32}")
            }
        }
    }
}

/// A secret's value together with the rule for sending it.
///
/// The value can be read only for a request that the rule allows, so a new value is never sent
/// under an old rule. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Secret {
    value: Arc<SecretString>,
    rule: Arc<SecretRule>,
}

impl Secret {
    /// A secret that may be sent where `rule` says.
    pub fn new(value: impl Into<SecretString>, rule: SecretRule) -> Self {
        Self { value: Arc::new(value.into()), rule: Arc::new(rule) }
    }

    /// Where the secret may be sent.
    pub fn rule(&self) -> &SecretRule {
        &self.rule
    }

    /// The value, if it may be sent in this request.
    pub fn value_for(&self, request: RequestLine<'_>) -> Option<&SecretString> {
        self.rule.allows(request).then_some(&self.value)
    }

    /// The value, for taking it out of answers and never for sending it.
    #[doc(hidden)]
    pub fn value_to_scrub(&self) -> &SecretString {
        &self.value
    }
}

/// The `VAULT_UNAVAILABLE` for the part of an Agent that needed the vault.
pub fn vault_failed(error: &BackendError, at: &Pointer) -> Diagnostic {
    error.to_diagnostic(Code::VaultUnavailable, at, "the vault failed")
}
