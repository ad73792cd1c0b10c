//! Where credentials are kept: outside the sandbox, and out of every other type.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::reader::{At, Reader};
use crate::server::header_name;
use crate::{Diagnostics, Document, Host, HostPattern, Repository, SecretName};

/// The embedder's store of credentials. Each call says who asks.
#[async_trait]
pub trait Vault: Send + Sync {
    /// Where a secret may be sent. `None` if there is no such secret or `caller` may not manage
    /// it; the two aren't told apart, so that names can't be probed.
    ///
    /// `caller` is `None` for a secret that an administrator's server refers to.
    async fn rule(
        &self,
        caller: Option<&str>,
        name: &SecretName,
    ) -> Result<Option<SecretRule>, VaultError>;

    /// A secret's value, for a proxy or the gateway that holds a rule for it. Checking and
    /// preparing never call this.
    async fn value(&self, name: &SecretName) -> Result<SecretString, VaultError>;

    /// The git credentials that `caller` may use. It may return more than those for `repository`:
    /// AstraBox does the matching.
    async fn git_credentials(
        &self,
        caller: &str,
        repository: &Repository,
    ) -> Result<Vec<GitCredential>, VaultError>;
}

/// A vault's failure. Its message is shown, so it must not hold a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct VaultError(pub String);

/// Where a secret may be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRule {
    /// The hosts.
    pub hosts: BTreeSet<HostPattern>,
    /// A header to set to the secret's value on every request to them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}

impl SecretRule {
    /// Whether the secret may be sent to this host.
    pub fn covers(&self, host: &Host) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }
}

/// What an egress proxy needs to put one secret into a sandbox's requests. It holds no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Injection {
    /// The text that stands for the secret in the sandbox.
    pub placeholder: String,
    /// The secret.
    pub secret: SecretName,
    /// Where it may be sent.
    #[serde(flatten)]
    pub rule: SecretRule,
}

impl Injection {
    /// The injection of a secret under its rule.
    pub fn new(secret: SecretName, rule: SecretRule) -> Self {
        Self { placeholder: secret.placeholder(), secret, rule }
    }
}

/// HTTP Basic credentials for one repository.
#[derive(Clone, Debug)]
pub struct GitCredential {
    /// The repository. `.git`, the host's letter case and a trailing slash don't matter.
    pub repository: Repository,
    /// The user's name.
    pub username: String,
    /// The password or token.
    pub token: SecretString,
}

/// A vault in memory, in which every caller may use everything. The default is empty.
#[derive(Clone, Debug, Default)]
pub struct StaticVault {
    /// The secrets.
    pub secrets: BTreeMap<SecretName, (SecretString, SecretRule)>,
    /// The git credentials.
    pub git: Vec<GitCredential>,
}

impl StaticVault {
    /// Reads a vault's document.
    pub fn parse(document: &Document) -> Result<Self, Diagnostics> {
        let (vault, problems) = document.read(|reader, at| {
            let mut fields = reader.fields(&at)?;
            let secrets = reader.each_entry(fields.take("secrets"), |reader, name, at| {
                reader.check(&at.pointer, name.parse()).zip(secret(reader, at))
            });
            let git = reader.each(fields.take("git"), git_credential);
            fields.deny_unknown(reader);
            Some(Self { secrets, git })
        })?;
        problems.finish(vault.unwrap_or_default()).map(|(vault, _)| vault)
    }
}

fn secret(reader: &mut Reader, at: &At<'_>) -> Option<(SecretString, SecretRule)> {
    let mut fields = reader.fields(at)?;
    let value = fields.require(reader, "value").and_then(|at| hidden(reader, &at));
    let hosts = fields.require(reader, "hosts");
    let hosts = reader.each(hosts, Reader::parse).into_iter().collect();
    let header = fields.take("header").and_then(|at| {
        let name = reader.text(&at)?;
        reader.check(&at.pointer, header_name(name)).map(|_| name.to_owned())
    });
    fields.deny_unknown(reader);
    Some((value?, SecretRule { hosts, header }))
}

fn git_credential(reader: &mut Reader, at: &At<'_>) -> Option<GitCredential> {
    let mut fields = reader.fields(at)?;
    let repository = fields.require(reader, "url").and_then(|at| reader.parse(&at));
    let username = fields.require(reader, "username").and_then(|at| reader.scalar(&at));
    let token = fields.require(reader, "token").and_then(|at| hidden(reader, &at));
    fields.deny_unknown(reader);
    Some(GitCredential { repository: repository?, username: username?.to_owned(), token: token? })
}

fn hidden(reader: &mut Reader, at: &At<'_>) -> Option<SecretString> {
    // A paste or a YAML block brings white space that no credential has.
    let text = reader.scalar(at)?.trim();
    if text.is_empty() {
        reader.invalid(&at.pointer, "the credential is empty", "fill it in, or remove the entry");
    }
    Some(text.into())
}

#[async_trait]
impl Vault for StaticVault {
    async fn rule(
        &self,
        _: Option<&str>,
        name: &SecretName,
    ) -> Result<Option<SecretRule>, VaultError> {
        Ok(self.secrets.get(name).map(|(_, rule)| rule.clone()))
    }

    async fn value(&self, name: &SecretName) -> Result<SecretString, VaultError> {
        let found = self.secrets.get(name).map(|(value, _)| value.clone());
        found.ok_or_else(|| VaultError(format!("there is no secret `{name}`")))
    }

    async fn git_credentials(
        &self,
        _: &str,
        _: &Repository,
    ) -> Result<Vec<GitCredential>, VaultError> {
        Ok(self.git.clone())
    }
}
