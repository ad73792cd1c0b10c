//! Keeps the cache within its bound, and within its volume.

use std::cmp::Reverse;
use std::fs::{File, FileTimes, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::Cache;

/// The extensions of the files that are evicted.
pub(super) const PACK: &str = "pack";
pub(super) const INDEX: &str = "index";
pub(super) const LATEST: &str = "latest";
pub(super) const TREES: &str = "trees";
/// Holds how many bytes the cache has at most, so that adding to it needs no listing.
const TALLY: &str = "size";

/// How much a cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheUsage {
    /// How many entries there are. Each is the content that one fetch of one source has added.
    pub entries: usize,
    /// The size of all entries.
    pub bytes: u64,
}

struct CacheFile {
    path: PathBuf,
    size: u64,
    last_used: SystemTime,
}

impl CacheUsage {
    fn add(&mut self, file: &CacheFile) {
        self.entries +=
            usize::from(file.path.extension().is_some_and(|extension| extension == PACK));
        self.bytes += file.size;
    }
}

impl Cache {
    /// How much it holds. This blocks.
    pub fn usage(&self) -> io::Result<CacheUsage> {
        let mut usage = CacheUsage::default();
        self.list()?.iter().for_each(|file| usage.add(file));
        Ok(usage)
    }

    /// Evicts entries until at most `max_bytes` are left, and says what is. This blocks.
    pub fn prune(&self, max_bytes: u64) -> io::Result<CacheUsage> {
        let mut files = self.list()?;
        files.sort_by_key(|file| Reverse(file.last_used));
        let mut kept = CacheUsage::default();
        for file in files {
            if max_bytes > 0 && kept.bytes + file.size <= max_bytes {
                kept.add(&file);
            } else if let Err(error) = std::fs::remove_file(file.path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(kept)
    }

    /// Lists its files, and deletes on the way the temporary files of processes that were killed.
    fn list(&self) -> io::Result<Vec<CacheFile>> {
        const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);
        let listing = match std::fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut files = Vec::new();
        for entry in listing.flatten() {
            // Another process may have evicted it just now.
            let Ok(metadata) = entry.metadata() else { continue };
            let name = entry.file_name();
            match name.to_string_lossy().split_once('.') {
                Some((_, PACK | INDEX | LATEST | TREES)) => {
                    files.push(CacheFile {
                        path: entry.path(),
                        size: metadata.len(),
                        last_used: metadata.accessed()?,
                    });
                }
                Some(("", _))
                    if metadata.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) =>
                {
                    let _ = std::fs::remove_file(entry.path());
                }
                _ => {}
            }
        }
        Ok(files)
    }

    /// Counts bytes that were added, and evicts if the cache is then past its bound.
    pub(super) fn count_added(&self, bytes: u64) {
        if let Err(error) = self.update_tally(bytes) {
            tracing::warn!(%error, "the cache can't be pruned");
        }
    }

    /// The tally may be too high, since anyone may delete files. A listing then corrects it.
    fn update_tally(&self, added: u64) -> io::Result<()> {
        let path = self.directory.join(TALLY);
        let tally =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        tally.lock()?;
        let mut stored = [0; 8];
        let mut total = match tally.read_exact_at(&mut stored, 0) {
            Ok(()) => u64::from_le_bytes(stored).saturating_add(added),
            Err(_) => self.usage()?.bytes,
        };
        if total > self.max_bytes {
            // With a tenth to spare, the next listing is far off.
            total = self.prune(self.max_bytes - self.max_bytes / 10)?.bytes;
        }
        tally.write_all_at(&total.to_le_bytes(), 0)
    }

    /// Runs `write` in the cache's directory. If the volume is full, entries are evicted to make
    /// room for `size` bytes; if the directory was deleted meanwhile, it is made again.
    pub(super) fn with_room<T>(
        &self,
        size: u64,
        mut write: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        const RETRIES: usize = 4;
        let mut attempt = || {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            write(&self.directory)
        };
        for _ in 0..RETRIES {
            match attempt() {
                Err(error) if was_deleted(&error) => {}
                Err(error) if is_full(&error) && self.make_room(size)? => {}
                result => return result,
            }
        }
        attempt()
    }

    /// Evicts at least half of the entries. Returns `false`, having evicted none, if even all of
    /// them wouldn't make room.
    fn make_room(&self, size: u64) -> io::Result<bool> {
        let used = self.usage()?.bytes;
        let volume = rustix::fs::statvfs(&self.directory)?;
        let free = volume.f_bavail.saturating_mul(volume.f_frsize);
        if used == 0 || free.saturating_add(used) < size {
            return Ok(false);
        }
        self.prune((used / 2).min(used.saturating_sub(size)))?;
        Ok(true)
    }
}

/// The time of access orders evictions. It is set here since few mounts keep it.
pub(super) fn mark_used(file: &File, metadata: &Metadata) -> io::Result<()> {
    let now = SystemTime::now();
    if metadata.accessed()? + Duration::from_secs(600) < now {
        // A cache that is read-only still serves.
        let _ = file.set_times(FileTimes::new().set_accessed(now));
    }
    Ok(())
}

/// Whether the directory went away during a write. Making it fails with `AlreadyExists` when it is
/// deleted between `mkdir` and the check that what exists is a directory.
pub(super) fn was_deleted(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
