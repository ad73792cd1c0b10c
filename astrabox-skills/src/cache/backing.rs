//! Keeps the bytes of a bundle readable while it is in use, whatever happens to the cache, within a
//! bound on memory and on file descriptors.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Cache;
use super::scratch::{Extent, Scratch};

/// What all the bundles in use may hold between them.
const MEMORY_BYTES: usize = 32 << 20;
const DESCRIPTORS: usize = 128;

/// A file up to this size is read into memory, which spares a descriptor.
const SMALL_FILE: u64 = 64 << 10;
/// Content up to this size that is in no file yet stays in memory.
const SMALL_CONTENT: u64 = 4 << 20;

/// Where the bytes of a bundle are while it is in use.
pub(super) enum Backing {
    Memory {
        bytes: Vec<u8>,
        _share: OwnedSemaphorePermit,
    },
    /// The entry's own file, kept open.
    Entry {
        extent: Extent,
        _descriptor: OwnedSemaphorePermit,
    },
    /// A part of a file that has no name.
    Scratch(Extent),
}

/// The memory, descriptors and scratch files that hold content.
pub(super) struct BackingPool {
    memory: Arc<Semaphore>,
    descriptors: Arc<Semaphore>,
    scratch: Mutex<Scratch>,
}

impl Default for BackingPool {
    fn default() -> Self {
        Self {
            memory: Arc::new(Semaphore::new(MEMORY_BYTES)),
            descriptors: Arc::new(Semaphore::new(DESCRIPTORS)),
            scratch: Mutex::default(),
        }
    }
}

impl Backing {
    /// The first `size` bytes of an entry's file.
    pub(super) fn of_entry(file: File, size: u64, cache: &Cache) -> io::Result<Self> {
        let extent = Extent::whole(file, size);
        let descriptor = cache.shared.backing.descriptors.clone().try_acquire_owned();
        match descriptor {
            Ok(_descriptor) if size > SMALL_FILE => Ok(Self::Entry { extent, _descriptor }),
            _ => Self::written(size, cache, |to| extent.copy(0, size, to)),
        }
    }

    /// The `size` bytes that `write` gives.
    pub(super) fn written(
        size: u64,
        cache: &Cache,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        let pool = &cache.shared.backing;
        let memory = || pool.memory.clone().try_acquire_many_owned(size.try_into().ok()?).ok();
        if size <= SMALL_CONTENT
            && let Some(share) = memory()
        {
            return Self::in_memory(share, write);
        }
        let reserved = pool.scratch.lock().reserve(size, cache);
        let extent = match reserved {
            Ok(extent) => extent,
            // A container may have no disk to write to but the home.
            Err(error) => return Self::in_memory(memory().ok_or(error)?, write),
        };
        let mut writer = BufWriter::with_capacity(1 << 16, extent.writer());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        Ok(Self::Scratch(extent))
    }

    fn in_memory(
        share: OwnedSemaphorePermit,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(share.num_permits());
        write(&mut bytes)?;
        Ok(Self::Memory { bytes, _share: share })
    }

    /// Some of its bytes, in one piece.
    pub(super) fn read(&self, offset: u64, size: u64) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory { bytes, .. } => {
                let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..size as usize));
                Ok(part.ok_or(io::ErrorKind::UnexpectedEof)?.into())
            }
            Self::Entry { extent, .. } | Self::Scratch(extent) => {
                let mut bytes = vec![0; size as usize];
                extent.read_at(offset, &mut bytes).map(|()| bytes.into())
            }
        }
    }

    /// Writes some of its bytes, a piece at a time.
    pub(super) fn copy(&self, offset: u64, size: u64, to: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Memory { .. } => to.write_all(&self.read(offset, size)?),
            Self::Entry { extent, .. } | Self::Scratch(extent) => extent.copy(offset, size, to),
        }
    }
}
