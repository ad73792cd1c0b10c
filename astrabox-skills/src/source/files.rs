//! The files of a source at one pin, whatever holds them.

use std::io::Write;

use astrabox_core::limits;

use crate::failure::Failure;

/// Where a walk finds directories and files. `None` means that one has yet to arrive.
pub(crate) trait FileSource {
    /// A directory's entries, in any order.
    fn entries(&self, directory: NodeId) -> Result<Option<Vec<Entry>>, Failure>;

    /// The size of a file's content, or of a link's target.
    fn size(&self, file: NodeId) -> Option<u64>;

    /// Writes a file's content, or a link's target.
    fn copy(&self, file: NodeId, to: &mut dyn Write) -> Result<(), Failure>;

    /// A file's id in git, if it is in a repository.
    fn git_id(&self, _file: NodeId) -> Option<git2::Oid> {
        None
    }

    fn has(&self, file: NodeId) -> bool {
        self.size(file).is_some()
    }

    /// A file that is parsed, such as a link's target or a marketplace's list.
    fn read_small(&self, file: NodeId) -> Result<Option<Vec<u8>>, Failure> {
        let Some(size) = self.size(file) else { return Ok(None) };
        if size > limits::DOCUMENT_BYTES as u64 {
            let limit = limits::DOCUMENT_BYTES >> 20;
            return Err(Failure::limit(format!("a link or a list is larger than {limit} MiB")));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        self.copy(file, &mut bytes)?;
        Ok(Some(bytes))
    }
}

/// A source's own number for a file or a directory. Files with one number have the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub usize);

impl NodeId {
    pub(crate) const ROOT: Self = Self(0);
}

/// An entry of a directory. Its name is not yet known to be safe.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub mode: Mode,
    pub id: NodeId,
}

/// What an entry of a directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Directory,
    File { executable: bool },
    Link,
    Submodule,
}
