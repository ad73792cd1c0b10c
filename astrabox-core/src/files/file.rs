//! A file of a Skill or a plugin, in memory or in the cache.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use serde_json::Value;

use super::{Digest, sorted};

/// A file's content and whether it may be run. Cheap to clone.
#[derive(Clone)]
pub struct File {
    /// Whether the file is installed with mode 755 and not 644.
    pub executable: bool,
    digest: Digest,
    size: u64,
    content: Bytes,
}

#[derive(Clone)]
enum Bytes {
    Memory(Arc<[u8]>),
    Stored(Arc<dyn Storage>),
}

/// Holds content that is read only when a file has to be written.
pub trait Storage: Send + Sync {
    /// Writes a content, a piece at a time. Fails with `InvalidData` if it has another digest.
    fn copy(&self, stored: Stored, to: &mut dyn Write) -> io::Result<()>;
}

/// What a content is known by in a [`Storage`].
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    /// The content's length.
    pub size: u64,
    /// The content's digest.
    pub digest: Digest,
}

impl File {
    /// A plain file held in memory.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let digest = Digest::of(bytes);
        let size = bytes.len() as u64;
        Self { executable: false, digest, size, content: Bytes::Memory(bytes.into()) }
    }

    /// A plain file that holds this value as indented JSON.
    pub fn json(value: &Value) -> Self {
        Self::new(format!("{:#}\n", sorted(value)))
    }

    /// A plain file whose content stays in storage until it is needed.
    #[doc(hidden)]
    pub fn stored(storage: Arc<dyn Storage>, Stored { size, digest }: Stored) -> Self {
        Self { executable: false, digest, size, content: Bytes::Stored(storage) }
    }

    /// The content. Blocks if it is in storage.
    pub fn read(&self) -> io::Result<Cow<'_, [u8]>> {
        match &self.content {
            Bytes::Memory(bytes) => Ok(Cow::Borrowed(bytes)),
            Bytes::Stored(_) => {
                let mut bytes = Vec::with_capacity(self.size as usize);
                self.copy_to(&mut bytes)?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    /// Writes the content, without holding all of a large one in memory. Blocks.
    pub fn copy_to(&self, to: &mut dyn Write) -> io::Result<()> {
        match &self.content {
            Bytes::Memory(bytes) => to.write_all(bytes),
            Bytes::Stored(storage) => {
                storage.copy(Stored { size: self.size, digest: self.digest }, to)
            }
        }
    }

    /// Whether the content is held in memory, and not in storage.
    #[doc(hidden)]
    pub fn is_in_memory(&self) -> bool {
        matches!(self.content, Bytes::Memory(_))
    }

    /// The digest of the content.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The length of the content.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }
}

/// Files are equal if their contents and modes are, wherever the contents are held.
impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        (self.digest, self.executable) == (other.digest, other.executable)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "File({:o}, {} bytes, {})", self.mode(), self.size, self.digest)
    }
}
