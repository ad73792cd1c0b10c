//! One entry of the cache: all that one source gave at one commit, in one file.
//!
//! The file holds the contents, then an index in JSON, then the index's length and digest. So a
//! fetch creates one file, and a run that finds the home unchanged reads little but the index.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::FileTimes;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use astrabox_core::{Digest, File, FileTree, RelPath, Storage};
use astrabox_egress::Hop;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::git::Store;
use crate::select::Selection;

/// A bundle up to this size is read at once, so that thousands of them hold no file descriptor.
const SMALL: u64 = 64 << 10;
const TRAILER: u64 = 8 + 32;

pub(crate) struct Bundle {
    pub index: Index,
    path: PathBuf,
    content: Content,
    damaged: AtomicBool,
}

enum Content {
    Small(Vec<u8>),
    /// Open, so that it can be evicted while it is in use.
    Large(std::fs::File),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    /// Ties the file to its name.
    key: Digest,
    /// The connections that fetched it, for whoever uses it later to be checked against.
    pub hops: Vec<Hop>,
    pub roots: Vec<RelPath>,
    /// Path, whether executable, offset, size and digest.
    files: Vec<(RelPath, bool, u64, u64, Digest)>,
}

/// A sound bundle has this time. Any write moves it, and then every byte is checked again.
fn seal() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

impl Bundle {
    pub(crate) fn write(
        path: &Path,
        key: Digest,
        selection: &Selection,
        store: &dyn Store,
        hops: Vec<Hop>,
    ) -> Result<Self, Failure> {
        let staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut writer = BufWriter::with_capacity(1 << 16, staged.as_file());
        let mut index = Index { key, hops, roots: selection.roots.clone(), files: Vec::new() };
        let (mut offsets, mut end) = (HashMap::new(), 0);
        for content in selection.contents(store) {
            let (path, executable, bytes) = content?;
            let (digest, size) = (Digest::of(&bytes), bytes.len() as u64);
            if let Entry::Vacant(new) = offsets.entry(digest) {
                new.insert(end);
                writer.write_all(&bytes)?;
                end += size;
            }
            index.files.push((path.clone(), executable, offsets[&digest], size, digest));
        }
        let text = serde_json::to_vec(&index).map_err(io::Error::other)?;
        writer.write_all(
            &[&text, &(text.len() as u64).to_le_bytes()[..], Digest::of(&text).as_ref()].concat(),
        )?;
        writer.flush()?;
        drop(writer);
        staged.as_file().set_modified(seal())?;
        let file = staged.persist(path).map_err(|failed| failed.error)?;
        Ok(Self {
            index,
            path: path.to_owned(),
            content: Content::of(file, end)?,
            damaged: false.into(),
        })
    }

    /// Fails if there is none, or if it is damaged.
    pub(crate) fn open(path: &Path, key: Digest) -> io::Result<Self> {
        let file = std::fs::File::open(path)?;
        let metadata = file.metadata()?;
        let sealed = metadata.modified()? == seal();
        // The time of access orders evictions. It is set here since few mounts keep it.
        let (now, times) = (SystemTime::now(), FileTimes::new());
        if metadata.accessed()? + Duration::from_secs(600) < now {
            file.set_times(times.set_accessed(now)).unwrap_or_default();
        }
        let content = Content::of(file, metadata.len())?;
        let end = metadata.len().checked_sub(TRAILER).ok_or_else(damaged)?;
        let trailer = content.read(end, TRAILER)?;
        let (length, digest) = trailer.split_first_chunk().ok_or_else(damaged)?;
        let length = u64::from_le_bytes(*length);
        let text = content.read(end.checked_sub(length).ok_or_else(damaged)?, length)?;
        let index = serde_json::from_slice::<Index>(&text)
            .ok()
            .filter(|index| index.key == key && Digest::of(&text).as_ref() == digest);
        let bundle = Self {
            index: index.ok_or_else(damaged)?,
            path: path.to_owned(),
            content,
            damaged: false.into(),
        };
        if !sealed {
            bundle.index.files.iter().try_for_each(|(_, _, offset, size, digest)| {
                bundle.read(*offset, *size, *digest).map(drop)
            })?;
            std::fs::File::open(path)
                .and_then(|file| file.set_modified(seal()))
                .unwrap_or_default();
        }
        Ok(bundle)
    }

    pub(crate) fn is_sound(&self) -> bool {
        let sealed = |file: &std::fs::File| {
            file.metadata().and_then(|each| each.modified()).ok() == Some(seal())
        };
        !self.damaged.load(Ordering::Relaxed)
            && !matches!(&self.content, Content::Large(file) if !sealed(file))
    }

    pub(crate) fn files(self: &Arc<Self>) -> FileTree {
        let file =
            |(path, executable, offset, size, digest): &(RelPath, bool, u64, u64, Digest)| {
                let mut file = File::stored(self.clone(), *offset, *size, *digest);
                file.executable = *executable;
                (path.clone(), file)
            };
        self.index.files.iter().map(file).collect()
    }
}

impl Storage for Bundle {
    fn read(&self, offset: u64, size: u64, digest: Digest) -> io::Result<Vec<u8>> {
        self.content.read(offset, size).ok().filter(|bytes| Digest::of(bytes) == digest).ok_or_else(
            || {
                self.damaged.store(true, Ordering::Relaxed);
                std::fs::remove_file(&self.path).unwrap_or_default();
                damaged()
            },
        )
    }
}

impl Content {
    fn of(file: std::fs::File, size: u64) -> io::Result<Self> {
        let large = Self::Large(file);
        Ok(if size <= SMALL { Self::Small(large.read(0, size)?) } else { large })
    }

    fn read(&self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        match self {
            Self::Small(bytes) => bytes
                .get(offset as usize..)
                .and_then(|rest| rest.get(..size as usize))
                .map(<[u8]>::to_vec)
                .ok_or_else(damaged),
            Self::Large(_) if size > 4 * astrabox_core::limits::FILE_BYTES => Err(damaged()),
            Self::Large(file) => {
                let mut bytes = vec![0; size as usize];
                file.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
        }
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its entry in the cache was damaged, and is removed")
}
