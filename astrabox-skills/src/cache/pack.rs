//! Contents, one after another, in a file that is named for them and never changes.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use astrabox_core::files::Digest;
use astrabox_core::internal::DigestWriter;
use tempfile::NamedTempFile;

use super::backing::Backing;
use super::index::Content;
use super::{Cache, damaged, eviction};

pub(super) struct Pack {
    pub key: Digest,
    pub size: u64,
    /// Its file, if it is in the cache.
    path: Option<PathBuf>,
    backing: Backing,
    is_damaged: AtomicBool,
}

/// A sound pack has this time. Any write moves it, and then its contents are checked again.
fn sealed_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

impl Pack {
    pub(super) fn path(directory: &Path, key: Digest) -> PathBuf {
        directory.join(format!("{key}.{}", eviction::PACK))
    }

    /// Makes a file that was written beside the cache's a pack. It appears whole or not at all.
    pub(super) fn commit(
        staged: NamedTempFile,
        key: Digest,
        size: u64,
        cache: &Cache,
    ) -> io::Result<Self> {
        staged.as_file().set_modified(sealed_time())?;
        let path = Self::path(&cache.directory, key);
        let file = staged.persist(&path).map_err(|failed| failed.error)?;
        let backing = Backing::of_entry(file, size, cache)?;
        Ok(Self { key, size, path: Some(path), backing, is_damaged: false.into() })
    }

    /// A pack that lasts only while it is in use.
    pub(super) fn uncached(key: Digest, size: u64, backing: Backing) -> Self {
        Self { key, size, path: None, backing, is_damaged: false.into() }
    }

    /// Fails if there is none. If it has been written to, these contents of it are checked.
    pub(super) fn open<'a>(
        (key, size): (Digest, u64),
        contents: impl Iterator<Item = &'a Content>,
        cache: &Cache,
    ) -> io::Result<Self> {
        let path = Self::path(&cache.directory, key);
        let file = File::open(&path)?;
        let metadata = file.metadata()?;
        eviction::mark_used(&file, &metadata)?;
        if metadata.len() != size {
            return Err(damaged());
        }
        let was_written_to = metadata.modified()? != sealed_time();
        let to_seal = if was_written_to { Some(file.try_clone()?) } else { None };
        let backing = Backing::of_entry(file, size, cache)?;
        let pack = Self { key, size, path: Some(path), backing, is_damaged: false.into() };
        if let Some(file) = to_seal {
            pack.verify_all(contents)?;
            let _ = file.set_modified(sealed_time());
        }
        Ok(pack)
    }

    pub(super) fn is_cached(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.exists())
    }

    /// Whether no damage has been found in it, and its file has not been written to.
    pub(super) fn is_sound(&self) -> bool {
        let was_written_to = match &self.backing {
            Backing::Entry { extent, .. } => {
                let modified = extent.file().metadata().and_then(|file| file.modified());
                modified.ok() != Some(sealed_time())
            }
            Backing::Memory { .. } | Backing::Scratch(_) => false,
        };
        !was_written_to && !self.is_damaged.load(Ordering::Relaxed)
    }

    pub(super) fn verify_all<'a>(
        &self,
        mut contents: impl Iterator<Item = &'a Content>,
    ) -> io::Result<()> {
        contents.try_for_each(|content| self.copy(content, &mut io::sink()))
    }

    /// Writes a content. If it turns out not to be what was stored, the pack leaves the cache.
    pub(super) fn copy(&self, content: &Content, to: &mut dyn Write) -> io::Result<()> {
        let mut writer = DigestWriter::new(WatchedWriter { to, has_failed: false });
        let copied = self.backing.copy(content.offset, content.size, &mut writer);
        if writer.get_ref().has_failed || (copied.is_ok() && writer.digest() == content.digest) {
            return copied;
        }
        Err(self.discard())
    }

    /// A content in one piece, checked in the same way.
    pub(super) fn load(&self, content: &Content) -> io::Result<Cow<'_, [u8]>> {
        match self.backing.read(content.offset, content.size) {
            Ok(bytes) if Digest::of(&bytes) == content.digest => Ok(bytes),
            _ => Err(self.discard()),
        }
    }

    /// Marks it as damaged, and gives the error that says so.
    fn discard(&self) -> io::Error {
        let was_known = self.is_damaged.swap(true, Ordering::Relaxed);
        if !was_known && let Some(path) = &self.path {
            // If it stays, the next fetch replaces it.
            let _ = std::fs::remove_file(path);
        }
        damaged()
    }

    /// Some of its bytes, unchecked.
    #[cfg(feature = "object-store")]
    pub(super) fn read(&self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        self.backing.read(offset, size).map(Cow::into_owned)
    }
}

/// Tells a failure to write, which is not the pack's fault, from one to read.
struct WatchedWriter<'a> {
    to: &'a mut dyn Write,
    has_failed: bool,
}

impl Write for WatchedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to.write_all(bytes).inspect_err(|_| self.has_failed = true)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
