//! One walk over a source's directories, within a limit on its steps.

use std::collections::HashSet;
use std::rc::Rc;

use astrabox_core::files::{Digest, RelPath};
use astrabox_core::limits;

use super::links::link_loops;
use super::{Blob, FileList, Selection, Walker};
use crate::budget::Cost;
use crate::failure::Failure;
use crate::source::files::{Entry, Mode, NodeId};

/// Tree entries that one walk may look at. A few small trees that hold each other can stand for
/// billions.
const STEPS: usize = 10 * limits::FILES;

/// How many blobs of one directory are asked for one by one.
const SINGLE_BLOBS: usize = 2000;

/// A file or a directory of the source.
#[derive(Clone)]
pub(super) struct Node {
    /// Where it is with every link followed. The path that it is installed at may be another.
    pub real_path: RelPath,
    pub mode: Mode,
    pub id: NodeId,
}

pub(super) struct Walk<'w, 'a> {
    pub walker: &'w mut Walker<'a>,
    root: NodeId,
    pub selection: &'w mut Selection,
    steps: usize,
    /// The digest of each directory's path that was searched for Skills.
    pub searched: HashSet<Digest>,
    /// The real paths of the directories that are being taken, outermost first.
    open_directories: Vec<RelPath>,
    pub found: FileList,
}

/// Which blobs of a file or a directory have arrived.
#[derive(Default)]
struct Arrival {
    present: usize,
    lacking: Vec<NodeId>,
}

impl<'w, 'a> Walk<'w, 'a> {
    pub(super) fn new(
        walker: &'w mut Walker<'a>,
        root: NodeId,
        selection: &'w mut Selection,
    ) -> Self {
        Self {
            walker,
            root,
            selection,
            steps: 0,
            searched: HashSet::new(),
            open_directories: Vec::new(),
            found: FileList::default(),
        }
    }

    pub(super) fn root(&self) -> Node {
        Node { real_path: RelPath::ROOT, mode: Mode::Directory, id: self.root }
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Failure> {
        self.steps += steps;
        if self.steps > STEPS {
            return Err(Failure::limit(format!("it holds more than {} files", limits::FILES)));
        }
        Ok(())
    }

    /// A directory's entries, in the order of their names. `None` if it has yet to arrive.
    pub(super) fn entries(&mut self, id: NodeId) -> Result<Option<Rc<Vec<Entry>>>, Failure> {
        if !self.walker.directories.contains_key(&id) {
            let Some(mut entries) = self.walker.source.entries(id)? else {
                self.found.missing.insert(id);
                return Ok(None);
            };
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            self.spend(entries.len())?;
            self.walker.directories.insert(id, Rc::new(entries));
        }
        Ok(self.walker.directories.get(&id).cloned())
    }

    /// A directory's entries, to be visited one by one. There are none while it has yet to arrive.
    pub(super) fn children(
        &mut self,
        path: &RelPath,
        directory: &Node,
    ) -> Result<Rc<Vec<Entry>>, Failure> {
        let entries = self.entries(directory.id)?.unwrap_or_default();
        self.spend(entries.len() + 1)?;
        self.walker.budget.spend(Cost::Entries, entries.len() as u64 + 1)?;
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let name = String::from_utf8_lossy(&pair[0].name);
            return Err(unsafe_name(path, &format!("the name `{name}` is repeated")));
        }
        Ok(entries)
    }

    /// A blob that the walk itself reads. `None` if it has yet to arrive.
    pub(super) fn blob(&mut self, id: NodeId) -> Result<Option<Vec<u8>>, Failure> {
        let blob = self.walker.source.read_small(id)?;
        if blob.is_none() {
            self.found.missing.insert(id);
        }
        Ok(blob)
    }

    /// Lists a file or a directory at `path`, and asks for what is lacking of it. If that is nearly
    /// all, it asks for the directory as one object.
    pub(super) fn take(&mut self, path: &RelPath, node: &Node) -> Result<(), Failure> {
        let mut arrival = Arrival::default();
        self.list(path, node, &mut arrival)?;
        if arrival.lacking.len() <= SINGLE_BLOBS.min(4 * arrival.present) {
            self.found.missing.extend(arrival.lacking);
        } else {
            self.found.missing.insert(node.id);
        }
        Ok(())
    }

    fn list(&mut self, path: &RelPath, node: &Node, arrival: &mut Arrival) -> Result<(), Failure> {
        let Mode::File { executable } = node.mode else {
            return self.list_directory(path, node, arrival);
        };
        self.found.files.insert(path.clone(), Blob { id: node.id, executable });
        if self.found.files.len() > self.selection.files_counted {
            self.selection.files_counted += 1;
            self.walker.budget.spend(Cost::Files, 1)?;
        }
        if self.walker.source.has(node.id) {
            arrival.present += 1;
        } else {
            arrival.lacking.push(node.id);
        }
        Ok(())
    }

    fn list_directory(
        &mut self,
        path: &RelPath,
        directory: &Node,
        arrival: &mut Arrival,
    ) -> Result<(), Failure> {
        if self.open_directories.contains(&directory.real_path) {
            return Err(link_loops(path));
        }
        self.open_directories.push(directory.real_path.clone());
        let listed = self.list_children(path, directory, arrival);
        self.open_directories.pop();
        listed
    }

    fn list_children(
        &mut self,
        path: &RelPath,
        directory: &Node,
        arrival: &mut Arrival,
    ) -> Result<(), Failure> {
        for entry in self.children(path, directory)?.iter() {
            let (child_path, node) = child(path, directory, entry)?;
            match node.mode {
                Mode::Link if !self.walker.source.has(node.id) => arrival.lacking.push(node.id),
                // The target lies elsewhere, so it is asked for on its own.
                Mode::Link | Mode::Submodule => match self.follow(node) {
                    Ok(Some(target)) => self.take(&child_path, &target)?,
                    Ok(None) => {}
                    Err(Failure::Content(why)) if self.selection.skips_unusable() => {
                        self.found.skipped.push((child_path, why.message));
                    }
                    Err(failure) => return Err(failure),
                },
                Mode::File { .. } | Mode::Directory => self.list(&child_path, &node, arrival)?,
            }
        }
        Ok(())
    }
}

/// An entry of the directory at `path`, with its own path. Fails if its name isn't safe to write.
pub(super) fn child(
    path: &RelPath,
    directory: &Node,
    entry: &Entry,
) -> Result<(RelPath, Node), Failure> {
    let name =
        std::str::from_utf8(&entry.name).map_err(|_| unsafe_name(path, "a name is not UTF-8"))?;
    let under =
        |parent: &RelPath| parent.child(name).map_err(|why| unsafe_name(path, &why.message));
    let child_path = under(path)?;
    let node = Node { real_path: under(&directory.real_path)?, mode: entry.mode, id: entry.id };
    Ok((child_path, node))
}

fn unsafe_name(directory: &RelPath, why: &str) -> Failure {
    Failure::content(format!("in `{directory}/`, {why}"), "rename or remove it")
}
