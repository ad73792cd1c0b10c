//! Who may call, and whose secrets are whose.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};

use astrabox::files::Digest;
use astrabox::{
    BackendError, Document, GitCredential, Principal, Repository, Secret, SecretName, StaticVault,
    Vault,
};
use async_trait::async_trait;
use serde::Deserialize;

/// The tenant of `ASTRABOX_TOKEN`, and of the Agents that were saved before there were tenants.
pub(crate) const DEFAULT: &str = "default";

#[derive(Default)]
pub(crate) struct Tenants {
    /// Digests are compared, so that the time taken says nothing of a token.
    by_token: HashMap<Digest, String>,
    vaults: HashMap<String, StaticVault>,
    /// The secrets of the catalog's servers.
    administrators_vault: StaticVault,
}

/// An entry of the tenants' file, under the tenant's name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedTenant {
    token: String,
    /// From the directory of that file.
    vault: Option<PathBuf>,
}

impl Tenants {
    pub(crate) fn new(administrators_vault: StaticVault) -> Self {
        Self { administrators_vault, ..Self::default() }
    }

    pub(crate) fn add(
        &mut self,
        name: &str,
        token: &str,
        vault: StaticVault,
    ) -> Result<(), String> {
        // No request could present any other.
        if token.trim() != token || !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(format!(
                "the token of the tenant {name:?} must be printable ASCII, with no space around it"
            ));
        }
        if token.is_empty() || self.by_token.insert(Digest::of(token), name.to_owned()).is_some() {
            return Err(format!("the tenant {name:?} needs a token of its own"));
        }
        match self.vaults.insert(name.to_owned(), vault) {
            Some(_) => Err(format!("there are two tenants {name:?}")),
            None => Ok(()),
        }
    }

    pub(crate) fn add_from_file(&mut self, path: &Path) -> Result<(), Box<dyn Error>> {
        // A parser's message could quote a token, so errors give only the place.
        let listed = Document::from_file(path)?.to_value().map_err(|problem| {
            let line = problem.location.as_ref().map_or(1, |location| location.line);
            format!("it can't be read at line {line}")
        })?;
        let listed = listed.as_object().ok_or("it must map each tenant's name to its `token`")?;
        for (name, entry) in listed {
            let ListedTenant { token, vault } = ListedTenant::deserialize(entry).map_err(|_| {
                format!(
                    "the tenant {name:?} needs a `token`, as text, and may have only a `vault` too"
                )
            })?;
            let vault =
                vault.map(|file| StaticVault::from_file(path.with_file_name(file))).transpose()?;
            self.add(name, &token, vault.unwrap_or_default())?;
        }
        Ok(())
    }

    /// The name of the tenant who has this token.
    pub(crate) fn holder_of(&self, token: &str) -> Option<&str> {
        self.by_token.get(&Digest::of(token)).map(String::as_str)
    }
}

/// AstraBox says on whose behalf it asks, and each tenant's vault answers only for that tenant.
#[async_trait]
impl Vault for Tenants {
    async fn secret(
        &self,
        principal: &Principal,
        name: &SecretName,
    ) -> Result<Option<Secret>, BackendError> {
        let vault = match principal {
            Principal::Caller(tenant) => self.vaults.get(tenant),
            Principal::Administrator => Some(&self.administrators_vault),
        };
        match vault {
            Some(vault) => vault.secret(principal, name).await,
            None => Ok(None),
        }
    }

    async fn git_credentials(
        &self,
        tenant: &str,
        repository: &Repository,
    ) -> Result<Vec<GitCredential>, BackendError> {
        match self.vaults.get(tenant) {
            Some(vault) => vault.git_credentials(tenant, repository).await,
            None => Ok(Vec::new()),
        }
    }
}
