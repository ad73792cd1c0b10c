//! Git's objects. Each is filed under the id that its content hashes to, so a server can't pass
//! one off as another.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use git2::{ObjectType, Oid};

use crate::failure::Failure;

/// Objects beyond this many bytes go to a temporary file.
const MEMORY: u64 = 32 << 20;

/// Where a walk finds trees and blobs. `None` means that one isn't here, or not yet.
pub(crate) trait Store {
    fn object(&self, id: Oid) -> Result<Option<(ObjectType, Bytes)>, Failure>;

    fn has(&self, id: Oid) -> bool;

    fn tree(&self, id: Oid) -> Result<Option<Vec<Entry>>, Failure> {
        self.expect(id, ObjectType::Tree)?.map(|bytes| parse_tree(&bytes)).transpose()
    }

    fn expect(&self, id: Oid, kind: ObjectType) -> Result<Option<Bytes>, Failure> {
        match self.object(id)? {
            Some((found, _)) if found != kind => Err(malformed(&format!("{id} is no {kind}"))),
            found => Ok(found.map(|(_, bytes)| bytes)),
        }
    }
}

/// An entry of a tree. Its name is not yet known to be safe.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub mode: Mode,
    pub id: Oid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Directory,
    File { executable: bool },
    Link,
    Submodule,
}

/// The objects of one fetch.
pub(crate) struct Objects {
    held: HashMap<Oid, (ObjectType, Held)>,
    size: u64,
    spill: Option<std::fs::File>,
    spill_in: PathBuf,
    /// Whether an object was too large to keep.
    pub skipped: bool,
}

#[derive(Clone)]
pub(super) enum Held {
    Memory(Bytes),
    Spilled { offset: u64, size: usize },
}

impl Objects {
    pub(crate) fn new(spill_in: PathBuf) -> Self {
        Self { held: HashMap::new(), size: 0, spill: None, spill_in, skipped: false }
    }

    pub(super) fn insert(&mut self, kind: ObjectType, bytes: Vec<u8>) -> Result<Oid, Failure> {
        // libgit2's SHA-1 detects the known attacks on it.
        let id = Oid::hash_object(kind, &bytes).map_err(|error| malformed(error.message()))?;
        if !self.has(id) {
            let held = self.hold(bytes)?;
            self.held.insert(id, (kind, held));
        }
        Ok(id)
    }

    pub(super) fn hold(&mut self, bytes: Vec<u8>) -> Result<Held, Failure> {
        let (offset, size) = (self.size, bytes.len());
        self.size += size as u64;
        if self.size <= MEMORY {
            return Ok(Held::Memory(bytes.into()));
        }
        let file = self.spill.take().map_or_else(|| tempfile::tempfile_in(&self.spill_in), Ok)?;
        self.spill.insert(file).write_all_at(&bytes, offset)?;
        Ok(Held::Spilled { offset, size })
    }

    pub(super) fn load(&self, held: &Held) -> Result<Bytes, Failure> {
        match *held {
            Held::Memory(ref bytes) => Ok(bytes.clone()),
            Held::Spilled { offset, size } => {
                let mut bytes = vec![0; size];
                self.spill.iter().try_for_each(|file| file.read_exact_at(&mut bytes, offset))?;
                Ok(bytes.into())
            }
        }
    }
}

impl Store for Objects {
    fn object(&self, id: Oid) -> Result<Option<(ObjectType, Bytes)>, Failure> {
        self.held.get(&id).map(|(kind, held)| Ok((*kind, self.load(held)?))).transpose()
    }

    fn has(&self, id: Oid) -> bool {
        self.held.contains_key(&id)
    }
}

/// The tree of a commit, or of the commit that a tag leads to.
pub(crate) fn root_tree(store: &dyn Store, mut id: Oid) -> Result<Option<Oid>, Failure> {
    for _ in 0..16 {
        let Some((kind, bytes)) = store.object(id)? else { return Ok(None) };
        let field: &[u8] = match kind {
            ObjectType::Commit => b"tree ",
            ObjectType::Tag => b"object ",
            _ => break,
        };
        let hex =
            bytes.strip_prefix(field).and_then(|rest| std::str::from_utf8(rest.get(..40)?).ok());
        id = hex
            .and_then(|hex| hex.parse().ok())
            .ok_or_else(|| malformed("a commit has no tree"))?;
        if kind == ObjectType::Commit {
            return Ok(Some(id));
        }
    }
    Err(Failure::lasting("the revision is not a commit", "name a commit, a branch or a tag"))
}

pub(super) fn parse_tree(mut bytes: &[u8]) -> Result<Vec<Entry>, Failure> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let mut entry = || {
            let (head, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
            let (mode, name) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
            let mode = u32::from_str_radix(std::str::from_utf8(mode).ok()?, 8).ok()?;
            let mode = match mode & 0o170_000 {
                0o040_000 => Mode::Directory,
                0o100_000 => Mode::File { executable: mode & 0o100 != 0 },
                0o120_000 => Mode::Link,
                0o160_000 => Mode::Submodule,
                _ => return None,
            };
            let id = Oid::from_bytes(rest.get(1..21)?).ok()?;
            bytes = &rest[21..];
            Some(Entry { name: name[1..].to_vec(), mode, id })
        };
        entries.push(entry().ok_or_else(|| malformed("a tree can't be read"))?);
    }
    Ok(entries)
}

fn malformed(what: &str) -> Failure {
    Failure::content(format!("the repository is malformed: {what}"), "check it with `git fsck`")
}
