//! A commit's files, among whatever objects have arrived.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;

use git2::Oid;

use super::store::{ObjectStore, TreeEntry, root_tree};
use crate::cache::KnownContents;
use crate::failure::Failure;
use crate::source::files::{Entry, FileSource, NodeId};

pub(crate) struct CommitFiles<'a> {
    store: &'a dyn ObjectStore,
    /// Files that needn't arrive.
    known: &'a KnownContents,
    numbers: RefCell<Numbers>,
}

/// The objects that trees have named so far, in that order.
struct Numbers {
    ids: Vec<Oid>,
    by_id: HashMap<Oid, NodeId>,
}

impl<'a> CommitFiles<'a> {
    /// `None` if the store lacks the commit.
    pub(crate) fn open(
        store: &'a dyn ObjectStore,
        known: &'a KnownContents,
        commit: Oid,
    ) -> Result<Option<Self>, Failure> {
        let Some(root) = root_tree(store, commit)? else { return Ok(None) };
        let numbers = Numbers { ids: vec![root], by_id: HashMap::from([(root, NodeId::ROOT)]) };
        Ok(Some(Self { store, known, numbers: RefCell::new(numbers) }))
    }

    /// The object that a node of this commit is.
    pub(crate) fn object_id(&self, NodeId(index): NodeId) -> Oid {
        self.numbers.borrow().ids[index]
    }
}

impl FileSource for CommitFiles<'_> {
    fn entries(&self, directory: NodeId) -> Result<Option<Vec<Entry>>, Failure> {
        let Some(tree) = self.store.tree(self.object_id(directory))? else { return Ok(None) };
        let Numbers { ids, by_id } = &mut *self.numbers.borrow_mut();
        let number = |TreeEntry { name, mode, id }| {
            let id = *by_id.entry(id).or_insert_with(|| {
                ids.push(id);
                NodeId(ids.len() - 1)
            });
            Entry { name, mode, id }
        };
        Ok(Some(tree.into_iter().map(number).collect()))
    }

    fn size(&self, file: NodeId) -> Option<u64> {
        let id = self.object_id(file);
        self.known.size(id).or_else(|| self.store.size(id))
    }

    fn copy(&self, file: NodeId, to: &mut dyn Write) -> Result<(), Failure> {
        let id = self.object_id(file);
        match self.known.copy(id, to) {
            Some(copied) => Ok(copied?),
            None => self.store.copy_blob(id, to),
        }
    }

    fn git_id(&self, file: NodeId) -> Option<Oid> {
        Some(self.object_id(file))
    }
}
