//! Finds the wanted directories in a source and lists their files, with links resolved inside it.
//!
//! The walk runs on whatever has arrived, and says what it still lacks. That is what makes git's
//! second request: it asks for exactly that.

mod links;
mod roots;
mod tree;

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map};
use std::rc::Rc;

use astrabox_core::files::RelPath;
use astrabox_core::internal::{SourceRequest, Want};
use astrabox_core::limits;
use astrabox_core::net::{Revision, Source};

use crate::budget::{Budget, Cost};
use crate::failure::Failure;
use crate::marketplace::Marketplace;
use crate::source::files::{Entry, FileSource, Mode, NodeId};
use links::Found;
use tree::Walk;

/// Lists directories of one source.
pub(crate) struct Walker<'a> {
    source: &'a dyn FileSource,
    budget: &'a Budget,
    /// The directories that are read already, each sorted by name.
    directories: HashMap<NodeId, Rc<Vec<Entry>>>,
    /// The marketplaces that are parsed already, by their refs, and their files' paths and
    /// contents.
    marketplaces: HashMap<(Revision, RelPath, NodeId), Rc<Marketplace>>,
}

/// What to take from a source.
#[derive(Clone)]
pub(crate) struct Selection {
    pub want: Want,
    pub path: RelPath,
    /// The source itself, which its marketplace may name.
    pub source: Source,
    /// Whether only some of the Skills are meant.
    pub is_filtered: bool,
    /// How many of its files earlier attempts have counted against the budget.
    pub files_counted: usize,
}

/// The files of one source.
#[derive(Default)]
pub(crate) struct FileList {
    /// Each Skill's or plugin's directory.
    pub roots: Vec<RelPath>,
    files: BTreeMap<RelPath, Blob>,
    /// What couldn't be taken, each with the reason.
    pub skipped: Vec<(RelPath, String)>,
    /// What has yet to arrive. Unless that is nothing, the other fields are incomplete.
    pub missing: BTreeSet<NodeId>,
}

#[derive(Clone, Copy)]
pub(crate) struct Blob {
    pub id: NodeId,
    pub executable: bool,
}

impl Selection {
    pub(crate) fn new(request: &SourceRequest, path: RelPath) -> Self {
        let source = request.source.clone();
        Self {
            want: request.want.clone(),
            path,
            source,
            is_filtered: request.is_filtered(),
            files_counted: 0,
        }
    }

    /// A plugin is often a whole repository, most of which it doesn't use. So what can't be
    /// installed costs it only that file, where it would cost a Skill its meaning. Which Skills a
    /// filter takes is known only once they are read.
    fn skips_unusable(&self) -> bool {
        self.is_filtered || matches!(self.want, Want::Plugins | Want::Named(_) | Want::Listed(_))
    }
}

impl<'a> Walker<'a> {
    pub(crate) fn new(source: &'a dyn FileSource, budget: &'a Budget) -> Self {
        Self { source, budget, directories: HashMap::new(), marketplaces: HashMap::new() }
    }

    /// Lists what is wanted below `root`, and counts it against the budget: its files as they are
    /// found, and its bytes once all are here.
    pub(crate) fn select(
        &mut self,
        root: NodeId,
        selection: &mut Selection,
    ) -> Result<FileList, Failure> {
        self.budget.check()?;
        let Selection { want, path, .. } = selection.clone();
        let mut walk = Walk::new(self, root, selection);
        match (walk.look_up(&path)?, &want) {
            (Found::Pending, _) => {}
            (Found::Node(node), _) if node.mode == Mode::Directory => match &want {
                Want::Skills => walk.take_skills(&path, &node)?,
                Want::Plugins => walk.take_plugins(&path, &node, None)?,
                Want::Named(name) => walk.take_plugins(&path, &node, Some(name))?,
                Want::Listed(_) => walk.take_root(&path, &node)?,
                Want::Markdown(_) => walk.take_markdown(&path, &node)?,
            },
            (Found::Node(node), Want::Markdown(_)) => walk.take_root(&path, &node)?,
            (Found::Node(_) | Found::Nothing, _) => {
                let what = if matches!(want, Want::Markdown(_)) {
                    "file or directory"
                } else {
                    "directory"
                };
                let help = "check the path, and the revision";
                return Err(Failure::content(format!("there is no {what} `{path}`"), help));
            }
        }
        let mut file_list = walk.found;
        if file_list.missing.is_empty() {
            self.measure(&mut file_list, selection)?;
        }
        Ok(file_list)
    }

    /// Checks each file's size before any is read.
    fn measure(&self, file_list: &mut FileList, selection: &Selection) -> Result<(), Failure> {
        let mut is_pointer_by_id = HashMap::new();
        let mut total = 0;
        for (path, blob) in &file_list.files {
            let size = self.source.size(blob.id).ok_or_else(Failure::missing_file)?;
            if size > limits::FILE_BYTES {
                return Err(Failure::file_too_large());
            }
            total += size;
            let is_pointer = match is_pointer_by_id.entry(blob.id) {
                hash_map::Entry::Occupied(known) => *known.get(),
                hash_map::Entry::Vacant(new) => *new.insert(self.is_lfs_pointer(blob.id, size)?),
            };
            if is_pointer {
                let message = format!("`{path}` is a Git LFS pointer");
                if !selection.skips_unusable() {
                    return Err(Failure::content(message, "commit the file itself"));
                }
                file_list.skipped.push((path.clone(), message));
            }
        }
        file_list.files.retain(|_, blob| !is_pointer_by_id[&blob.id]);
        self.budget.spend(Cost::Bytes, total)
    }

    fn is_lfs_pointer(&self, id: NodeId, size: u64) -> Result<bool, Failure> {
        const START: &[u8] = b"version https://git-lfs.github.com/spec/";
        let could_be_one = (START.len() as u64..1024).contains(&size);
        Ok(could_be_one
            && self.source.read_small(id)?.is_some_and(|bytes| bytes.starts_with(START)))
    }
}

impl FileList {
    pub(crate) fn files(&self) -> impl Iterator<Item = (&RelPath, &Blob)> {
        self.files.iter()
    }
}
