//! The cache: a directory that any number of processes may share.
//!
//! | file | holds | is named for |
//! | --- | --- | --- |
//! | `.pack` | contents, one after another | the repository, the credential and those contents |
//! | `.index` | one source's files at one pin, with their places in packs | the source, the credential and the pin |
//! | `.latest` | the name of that source's newest index, to build the next on | the source and the credential |
//! | `.trees` | git's trees of the commit that was fetched last | the repository and the credential |

mod backing;
mod bundle;
mod eviction;
mod index;
mod known;
mod new_bundle;
mod pack;
mod scratch;
#[cfg(feature = "object-store")]
mod shared_store;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use astrabox_core::files::Digest;
use astrabox_core::internal::WeakMap;
use astrabox_core::secret::{ExposeSecret, GitCredential};
use bytes::Bytes;
use tempfile::NamedTempFile;

use crate::budget::Budget;
use crate::failure::Failure;
use crate::source::git::TREES_BYTES;
use backing::BackingPool;
pub(crate) use bundle::Bundle;
pub use eviction::CacheUsage;
use eviction::{INDEX, LATEST, TREES, is_full, was_deleted};
use index::{INDEX_BYTES, Index};
pub(crate) use known::KnownContents;
pub(crate) use new_bundle::NewBundle;
use pack::Pack;
pub(crate) use scratch::{Extent, Scratch};

/// Another layout gets another directory, so that releases can share a cache.
const BUCKET: &str = "bundles-v3";

/// What was fetched, kept for the next Agent. Cheap to clone.
///
/// Entries appear by a rename and are never changed, so it needs no lock: any of it may be deleted
/// at any time, also while others use it. A damaged entry is fetched again.
#[derive(Clone)]
pub struct Cache {
    directory: PathBuf,
    max_bytes: u64,
    shared: Arc<Shared>,
    #[cfg(feature = "object-store")]
    shared_store: Option<Arc<shared_store::SharedStore>>,
}

#[derive(Default)]
struct Shared {
    /// What is in use, so that many homes at once share one copy.
    bundles: WeakMap<Digest, Bundle>,
    packs: WeakMap<Digest, Pack>,
    backing: BackingPool,
    _temporary: Option<tempfile::TempDir>,
}

/// What one source's entries are named for.
#[derive(Clone, Copy)]
pub(crate) struct EntryKey {
    /// The repository and the credential.
    pub scope: Digest,
    /// Those, and what is taken from there.
    pub at_any_pin: Digest,
    /// All that, and the pin.
    pub at_pin: Digest,
}

impl Cache {
    /// The cache in a directory, which is created for its owner alone when it is first written.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self {
            directory: directory.as_ref().join(BUCKET),
            max_bytes: 8 << 30,
            shared: Arc::default(),
            #[cfg(feature = "object-store")]
            shared_store: None,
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

    /// A file that has no name: beside the cache, or else in the system's temporary directory.
    pub(crate) fn scratch_file(&self) -> io::Result<std::fs::File> {
        self.with_room(0, |directory| tempfile::tempfile_in(directory))
            .or_else(|_| tempfile::tempfile())
    }

    /// What stands for a credential in a key. The salt keeps a file's name from confirming a guess
    /// to someone who sees only names, as in a log or a backup's listing.
    pub(crate) fn credential_digest(
        &self,
        credential: Option<&GitCredential>,
    ) -> io::Result<Digest> {
        let Some(GitCredential { username, token, .. }) = credential else {
            return Ok(Digest::of(""));
        };
        let salt = self.salt()?;
        Ok(Digest::of_parts([&salt, username.as_bytes(), token.expose_secret().as_bytes()]))
    }

    fn salt(&self) -> io::Result<Vec<u8>> {
        #[cfg(feature = "object-store")]
        if let Some(shared) = &self.shared_store {
            return Ok(shared.salt.as_ref().to_vec());
        }
        self.with_room(0, read_or_make_salt)
    }

    /// A source at a pin, unless the cache lacks any of it or has it damaged. This blocks.
    pub(crate) fn get(&self, at_pin: Digest) -> Option<Arc<Bundle>> {
        if let Some(bundle) = self.shared.bundles.get(&at_pin)
            && bundle.is_sound()
        {
            return Some(bundle);
        }
        let index = self.read_index(at_pin).ok()?;
        let packs = (0..index.packs.len()).map(|position| self.open_pack(&index, position));
        let packs = packs.collect::<io::Result<_>>().ok()?;
        Some(self.share(Bundle::new(index, packs)))
    }

    /// A source at the pin that was added last. This blocks.
    pub(crate) fn latest(&self, key: &EntryKey) -> Option<Arc<Bundle>> {
        self.get(std::fs::read_to_string(self.path(key.at_any_pin, LATEST)).ok()?.parse().ok()?)
    }

    /// The trees of the commit that was last fetched in a scope. This blocks.
    pub(crate) fn trees(&self, scope: Digest) -> Option<Bytes> {
        let mut trees = Vec::new();
        let file = File::open(self.path(scope, TREES)).ok()?;
        file.take(TREES_BYTES as u64).read_to_end(&mut trees).ok()?;
        Some(trees.into())
    }

    /// Replaces those. This blocks.
    pub(crate) fn put_trees(&self, scope: Digest, trees: &[u8], budget: &Budget) -> io::Result<()> {
        let path = self.path(scope, TREES);
        let replaced = path.metadata().map_or(0, |old| old.len());
        let mut staged = NamedTempFile::new_in(&self.directory)?;
        staged.write_all(trees)?;
        staged.persist(&path).map_err(|failed| failed.error)?;
        budget.record_cached([path]);
        self.count_added((trees.len() as u64).saturating_sub(replaced));
        Ok(())
    }

    /// Adds an entry. One that the volume has no room for serves this run, and is not kept.
    pub(crate) fn put(&self, new: &NewBundle<'_>, budget: &Budget) -> Result<Arc<Bundle>, Failure> {
        let layout = new.layout();
        let written = self.with_room(layout.bytes, |directory| {
            let bundle = layout.write(directory, self)?;
            self.put_index(&new.key, &bundle.index).map(|index_bytes| (bundle, index_bytes))
        });
        match written {
            Ok((bundle, index_bytes)) => {
                let new_pack = bundle.packs.last().filter(|_| layout.bytes > 0);
                budget.record_cached(new_pack.map(|pack| Pack::path(&self.directory, pack.key)));
                budget.record_cached([self.path(new.key.at_pin, INDEX)]);
                self.count_added(layout.bytes + index_bytes);
                Ok(self.share(bundle))
            }
            Err(error) if is_full(&error) || was_deleted(&error) => {
                tracing::warn!(%error, "a source can't be cached");
                Ok(self.share(new.uncached(self)?))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn read_index(&self, key: Digest) -> io::Result<Index> {
        let file = File::open(self.path(key, INDEX))?;
        let metadata = file.metadata()?;
        eviction::mark_used(&file, &metadata)?;
        let mut sealed = Vec::with_capacity(metadata.len().min(INDEX_BYTES) as usize);
        file.take(INDEX_BYTES).read_to_end(&mut sealed)?;
        Index::unseal(&sealed, key, &[])
    }

    /// Writes an index, which appears whole or not at all, and returns its size.
    fn put_index(&self, key: &EntryKey, index: &Index) -> io::Result<u64> {
        let sealed = index.seal(&[])?;
        self.with_room(sealed.len() as u64, |directory| {
            let mut staged = NamedTempFile::new_in(directory)?;
            staged.as_file_mut().write_all(&sealed)?;
            staged.persist(self.path(key.at_pin, INDEX)).map_err(|failed| failed.error)?;
            // Half of this names no index, which only makes the next fetch a whole one.
            std::fs::write(self.path(key.at_any_pin, LATEST), key.at_pin.to_string())
        })?;
        Ok(sealed.len() as u64)
    }

    fn open_pack(&self, index: &Index, position: usize) -> io::Result<Arc<Pack>> {
        let (key, size) = index.packs[position];
        match self.shared.packs.get(&key) {
            Some(pack) if pack.is_sound() => Ok(pack),
            _ => Pack::open((key, size), index.contents_in(position), self).map(Arc::new),
        }
    }

    fn share(&self, bundle: Bundle) -> Arc<Bundle> {
        for pack in &bundle.packs {
            self.shared.packs.insert(pack.key, pack);
        }
        let bundle = Arc::new(bundle);
        self.shared.bundles.insert(bundle.index.key, &bundle);
        bundle
    }

    fn path(&self, key: Digest, extension: &str) -> PathBuf {
        self.directory.join(format!("{key}.{extension}"))
    }
}

/// Without the feature there is no shared store.
#[cfg(not(feature = "object-store"))]
impl Cache {
    pub(crate) fn is_shared_store_paused(&self) -> bool {
        false
    }

    pub(crate) async fn download(&self, _: EntryKey) -> bool {
        false
    }

    pub(crate) async fn upload(&self, _: &Arc<Bundle>) {}

    pub(crate) fn upload_later(&self, _: &Arc<Bundle>) {}
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache")
            .field("directory", &self.directory)
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}

fn read_or_make_salt(directory: &Path) -> io::Result<Vec<u8>> {
    let path = directory.join("salt");
    if !path.exists() {
        let mut salt = [0; 32];
        getrandom::fill(&mut salt).map_err(|error| io::Error::other(error.to_string()))?;
        let mut staged = NamedTempFile::new_in(directory)?;
        staged.as_file_mut().write_all(&salt)?;
        // Of two processes, the first wins, and both read its salt.
        let _ = staged.persist_noclobber(&path);
    }
    std::fs::read(path)
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its entry in the cache is damaged")
}
