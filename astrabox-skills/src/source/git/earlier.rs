//! The trees of the commit that was last fetched from a repository. With them, the next commit
//! takes one request, which brings only what has changed.
//!
//! They are stored one after another, the root first, each after its length. Like any object they
//! are filed under their own hashes, so a damaged one is only a missing one.

use std::collections::HashSet;

use bytes::{Buf, Bytes};
use git2::{ObjectType, Oid};

use super::objects::{ObjectData, Objects};
use super::store::{ObjectStore, parse_tree, root_tree};
use crate::failure::Failure;
use crate::source::files::Mode;

/// The trees of a repository that has more are not kept, and come whole each time.
pub(crate) const TREES_BYTES: usize = 4 << 20;

/// What a request can build on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Earlier {
    /// The root tree, which the server is told that we have.
    pub(super) root: Oid,
    /// Whether over a quarter of the repository's files are wanted. Changed ones may then come
    /// unasked: the few that aren't wanted cost less than another round trip.
    pub(super) wants_many_files: bool,
}

/// A whole commit's trees, and how many different files they name.
struct Listing {
    trees: Vec<Bytes>,
    files: usize,
}

impl Earlier {
    /// Adds stored trees to a fetch's objects. `None` unless they are whole. `known_files` is how
    /// many different files the cache has for the wanted directories.
    pub(crate) fn load(
        mut stored: Bytes,
        known_files: usize,
        objects: &mut Objects,
    ) -> Option<Self> {
        let mut root = None;
        while let Ok(length) = stored.try_get_u32_le() {
            let tree = stored.split_to(stored.len().min(length as usize));
            let id = objects.insert(ObjectType::Tree, ObjectData::Memory(tree)).ok()?;
            root.get_or_insert(id);
        }
        let root = root?;
        let Listing { files, .. } = list(root, objects).ok()??;
        Some(Self { root, wants_many_files: known_files * 4 > files })
    }

    /// A commit's trees as they are stored. `None` if they are these, too large, or not all here.
    pub(crate) fn store(known: Option<Self>, commit: Oid, objects: &Objects) -> Option<Vec<u8>> {
        let root = root_tree(objects, commit).ok()??;
        if known.is_some_and(|known| known.root == root) {
            return None;
        }
        let mut stored = Vec::new();
        for tree in list(root, objects).ok()??.trees {
            stored.extend((tree.len() as u32).to_le_bytes());
            stored.extend(tree);
        }
        Some(stored)
    }
}

fn list(root: Oid, objects: &Objects) -> Result<Option<Listing>, Failure> {
    let mut listing = Listing { trees: Vec::new(), files: 0 };
    let mut seen = HashSet::new();
    let mut unread = vec![root];
    let mut size = 0;
    while let Some(id) = unread.pop() {
        size += objects.size(id).unwrap_or(0) + size_of::<u32>() as u64;
        if size > TREES_BYTES as u64 {
            return Ok(None);
        }
        let Some((ObjectType::Tree, tree)) = objects.object(id)? else { return Ok(None) };
        for entry in parse_tree(&tree)?.into_iter().filter(|entry| seen.insert(entry.id)) {
            match entry.mode {
                Mode::Directory => unread.push(entry.id),
                _ => listing.files += 1,
            }
        }
        listing.trees.push(tree);
    }
    Ok(Some(listing))
}
