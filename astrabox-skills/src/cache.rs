//! The cache: a directory of bundles that any number of processes may share.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use astrabox_core::{Digest, ExposeSecret, GitCredential};
use astrabox_egress::Hop;
use serde::Serialize;

use crate::bundle::Bundle;
use crate::failure::Failure;
use crate::git::Store;
use crate::select::Selection;

/// Another layout gets another directory, so that releases can share a cache.
const BUCKET: &str = "bundles-v1";

/// What was fetched, kept for the next Agent. Cheap to clone.
///
/// Entries appear by a rename and are never changed, so it needs no lock: any of it may be deleted
/// at any time, also while others use it. A damaged entry is fetched again.
#[derive(Clone)]
pub struct Cache {
    directory: PathBuf,
    max_bytes: u64,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Bundles that are in use, so that many homes at once share one copy.
    open: Mutex<HashMap<Digest, Weak<Bundle>>>,
    _temporary: Option<tempfile::TempDir>,
}

/// How much a cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CacheUsage {
    /// Sources, each at one commit.
    pub entries: usize,
    /// Their size.
    pub bytes: u64,
}

impl Cache {
    /// The cache in a directory, which is created for its owner alone when it is first written.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self {
            directory: directory.as_ref().join(BUCKET),
            max_bytes: 8 << 30,
            shared: Arc::default(),
        }
    }

    /// A cache that is deleted when the last clone is dropped.
    pub fn temporary() -> io::Result<Self> {
        let directory = tempfile::tempdir()?;
        let cache = Self::new(&directory);
        Ok(Self {
            shared: Arc::new(Shared { _temporary: Some(directory), ..Shared::default() }),
            ..cache
        })
    }

    /// Bounds its size. The entries that were used longest ago go first. The default is 8 GiB.
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// How much it holds. This blocks.
    pub fn usage(&self) -> io::Result<CacheUsage> {
        self.prune(u64::MAX)
    }

    /// Evicts entries until at most `max_bytes` are left, and says what is. This blocks.
    pub fn prune(&self, max_bytes: u64) -> io::Result<CacheUsage> {
        let listing = match std::fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(CacheUsage::default()),
            listing => listing?,
        };
        let mut entries = Vec::new();
        for entry in listing.flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let name = entry.file_name();
            let age = metadata.modified()?.elapsed().unwrap_or_default();
            if name.to_string_lossy().parse::<Digest>().is_ok() {
                entries.push((
                    std::cmp::Reverse(metadata.accessed()?),
                    metadata.size(),
                    entry.path(),
                ));
            } else if name.to_string_lossy().starts_with(".tmp") && age.as_secs() > 3600 {
                // Left by a process that was killed.
                std::fs::remove_file(entry.path()).unwrap_or_default();
            }
        }
        entries.sort();
        let mut kept = CacheUsage::default();
        for (_, size, path) in entries {
            if kept.bytes + size <= max_bytes {
                kept = CacheUsage { entries: kept.entries + 1, bytes: kept.bytes + size };
            } else if let Err(error) = std::fs::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(kept)
    }

    pub(crate) fn keep_within_bound(&self) {
        if let Err(error) = self.prune(self.max_bytes) {
            tracing::warn!(%error, "the cache can't be pruned");
        }
    }

    pub(crate) fn directory(&self) -> io::Result<&Path> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        Ok(&self.directory)
    }

    /// What stands for a credential in a key. The salt keeps a file's name from confirming a guess
    /// to someone who sees only names, as in a log or a backup's listing.
    pub(crate) fn disguise(&self, credential: Option<&GitCredential>) -> io::Result<Digest> {
        let Some(GitCredential { username, token, .. }) = credential else {
            return Ok(Digest::of(""));
        };
        let path = self.directory()?.join("salt");
        if !path.exists() {
            let mut salt = [0; 32];
            getrandom::fill(&mut salt).map_err(|error| io::Error::other(error.to_string()))?;
            let staged = tempfile::NamedTempFile::new_in(&self.directory)?;
            std::fs::write(&staged, salt)?;
            // Of two processes, the first wins, and both read its salt.
            drop(staged.persist_noclobber(&path));
        }
        Ok(Digest::of_parts([
            &std::fs::read(path)?,
            username.as_bytes(),
            token.expose_secret().as_bytes(),
        ]))
    }

    pub(crate) fn get(&self, key: Digest) -> Option<Arc<Bundle>> {
        let in_use = self.in_use().get(&key).and_then(Weak::upgrade);
        let open = || {
            Some(self.share(key, Bundle::open(&self.directory.join(key.to_string()), key).ok()?))
        };
        in_use.filter(|bundle| bundle.is_sound()).or_else(open)
    }

    pub(crate) fn put(
        &self,
        key: Digest,
        selection: &Selection,
        store: &dyn Store,
        hops: Vec<Hop>,
    ) -> Result<Arc<Bundle>, Failure> {
        Ok(self.share(
            key,
            Bundle::write(&self.directory.join(key.to_string()), key, selection, store, hops)?,
        ))
    }

    fn share(&self, key: Digest, bundle: Bundle) -> Arc<Bundle> {
        let bundle = Arc::new(bundle);
        let mut in_use = self.in_use();
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, each| each.strong_count() > 0);
        }
        in_use.insert(key, Arc::downgrade(&bundle));
        bundle
    }

    fn in_use(&self) -> MutexGuard<'_, HashMap<Digest, Weak<Bundle>>> {
        self.shared.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
