//! Where tokens are kept.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use astrabox_core::diagnostic::{BackendError, Diagnostic};
use astrabox_core::internal::WeakMap;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::Tokens;
use crate::file;

/// Whose tokens, for which server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct TokenKey {
    /// The person whose tokens these are.
    pub person: String,
    /// The server's URL as it is configured, with any references unfilled.
    pub server: String,
}

impl TokenKey {
    /// The key of a person's tokens for the server at a URL.
    pub fn new(person: impl Into<String>, server: impl Into<String>) -> Self {
        Self { person: person.into(), server: server.into() }
    }
}

/// Keeps tokens. Implement it to add encryption at rest, or to share them between machines.
#[async_trait]
pub trait TokenStore: Send + Sync {
    /// The tokens, if there are any.
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BackendError>;

    /// Replaces the tokens, or with `None` deletes them. They must be durable when this returns: a
    /// provider that rotates refresh tokens has already forgotten the old one.
    async fn save(&self, key: &TokenKey, tokens: Option<&Tokens>) -> Result<(), BackendError>;

    /// Waits until nobody else who shares the store holds this lock, and holds it until the result
    /// is dropped. Tokens are refreshed under it: a provider that sees one refresh token twice ends
    /// the sign-in. If the lock is a lease, let it last at least two minutes.
    async fn lock(&self, key: &TokenKey) -> Result<Box<dyn Send>, BackendError>;
}

/// Keeps tokens until the process ends.
#[derive(Debug, Default)]
pub struct MemoryTokenStore {
    tokens: Mutex<BTreeMap<TokenKey, Tokens>>,
    locks: WeakMap<TokenKey, tokio::sync::Mutex<()>>,
}

#[async_trait]
impl TokenStore for MemoryTokenStore {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BackendError> {
        Ok(self.tokens.lock().get(key).cloned())
    }

    async fn save(&self, key: &TokenKey, tokens: Option<&Tokens>) -> Result<(), BackendError> {
        let mut all = self.tokens.lock();
        match tokens {
            Some(tokens) => all.insert(key.clone(), tokens.clone()),
            None => all.remove(key),
        };
        Ok(())
    }

    async fn lock(&self, key: &TokenKey) -> Result<Box<dyn Send>, BackendError> {
        Ok(Box::new(self.locks.get_or_create(key.clone(), Default::default).lock_owned().await))
    }
}

/// Keeps tokens in one file that only its owner can read. Processes may share it.
#[derive(Clone, Debug)]
pub struct FileTokenStore(PathBuf);

type ByPerson = BTreeMap<String, BTreeMap<String, Tokens>>;

impl FileTokenStore {
    /// The store in this file, which is created at the first sign-in.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }
}

#[async_trait]
impl TokenStore for FileTokenStore {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BackendError> {
        let path = self.0.clone();
        let mut all: ByPerson =
            file::unblock(move || file::load_entries(&path)).await.map_err(file_failed)?;
        Ok(all.get_mut(&key.person).and_then(|servers| servers.remove(&key.server)))
    }

    async fn save(&self, key: &TokenKey, tokens: Option<&Tokens>) -> Result<(), BackendError> {
        let path = self.0.clone();
        let TokenKey { person, server } = key.clone();
        let tokens = tokens.cloned();
        let change = |all: &mut ByPerson| {
            let servers = all.entry(person).or_default();
            match tokens {
                Some(tokens) => servers.insert(server, tokens),
                None => servers.remove(&server),
            };
        };
        file::unblock(move || file::update_entries(&path, change)).await.map_err(file_failed)
    }

    async fn lock(&self, _key: &TokenKey) -> Result<Box<dyn Send>, BackendError> {
        let path = self.0.with_extension("lock");
        let take = move || lock_file(&path).map_err(|error| file::unusable(&path, &error));
        Ok(Box::new(file::unblock(take).await.map_err(file_failed)?))
    }
}

fn lock_file(path: &Path) -> io::Result<File> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    let file = File::create(path)?;
    file.lock()?;
    Ok(file)
}

/// A file that is damaged or forbidden stays so until someone fixes it.
fn file_failed(problem: Diagnostic) -> BackendError {
    BackendError::permanent(problem.message.clone())
}
