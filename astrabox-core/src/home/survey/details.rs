//! What a change says beside its place: its cause, its files and its callouts.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::Surveyor;
use super::found::Found;
use crate::diagnostic::Pointer;
use crate::files::file::{Storage, Stored};
use crate::files::{Digest, File, FileTree, RelPath};
use crate::home::ledger::{Address, FileState, Fingerprint, file_key};
use crate::home::view::open_file;
use crate::home::{Change, Home};
use crate::program::{Entry, Item};
use crate::review::{Cause, FileChange, Outline, TextChange};

impl Surveyor<'_> {
    /// Adds what differs between what was written at an address and a new entry.
    pub(super) fn add_content(&self, change: &mut Change, new: Option<&Entry>, found: &Found) {
        if change.key.is_some() {
            let old = found.value.as_ref().filter(|_| found.state.is_intact);
            change.text =
                TextChange { old: old.map(as_text), new: change.value.as_ref().map(as_text) };
            return;
        }
        let nothing = FileTree::default();
        let new = if let Some(Entry::Tree(_, tree)) = new { tree } else { &nothing };
        let written = found.written.as_ref().filter(|_| found.is_present);
        let old = written.map(|written| self.old_tree(&change.path, written, new));
        change.files = FileChange::between(&old.unwrap_or_default(), new);
        if let Some(only_file) = change.files.iter().position(|file| file.path.is_root()) {
            change.text = change.files.remove(only_file).text;
        }
        change.callouts.extend(FileChange::scripts(&change.files));
    }

    /// Gives the changes from `first` on, which are all of one extension, their cause and callouts.
    /// `address` is that of the extension's first entry.
    pub(super) fn add_cause(&mut self, item: &Item, address: &Address, first: usize) {
        let record = self.ledger_before.entries.get(address);
        let changes = &mut self.survey.report.changes[first..];
        if item.origin != Pointer::ROOT {
            let from = record.and_then(|record| record.pin.clone());
            let cause = Cause { pointer: item.origin.clone(), from, to: item.pin.clone() };
            changes.iter_mut().for_each(|change| change.cause = Some(cause.clone()));
        }
        if let Some(change) = changes.first_mut() {
            let nothing = Outline::default();
            let old = record.and_then(|record| record.outline.as_ref()).unwrap_or(&nothing);
            change.callouts.splice(..0, item.outline.callouts_since(old));
        }
        if let Some(record) = self.survey.ledger_after.entries.get_mut(address) {
            record.pin = item.pin.clone();
            record.outline = Some(item.outline.clone()).filter(|outline| !outline.is_empty());
        }
    }

    /// Gives the last change, which removes an address, the callouts of what was there.
    pub(super) fn add_callouts_of_removal(&mut self, address: &Address) {
        let old = self.ledger_before.entries.get(address).and_then(|it| it.outline.as_ref());
        if let (Some(old), Some(change)) = (old, self.survey.report.changes.last_mut()) {
            change.callouts = Outline::default().callouts_since(old);
        }
    }

    /// The tree that was written. Its files are read from the home or the store, and only if they
    /// are asked for.
    fn old_tree(&self, at: &RelPath, written: &Fingerprint, new: &FileTree) -> FileTree {
        let Some(home) = self.view.home else { return FileTree::default() };
        let home: Arc<Path> = home.path.as_path().into();
        let linked = self.plan.linked.as_ref().filter(|_| written.link.is_some());
        let paths: BTreeMap<_, _> = new.iter().map(|(path, _)| (file_key(path), path)).collect();
        let file = |(key, &FileState { digest, size, executable }): (&RelPath, _)| {
            let path = paths.get(key).copied().unwrap_or(key);
            let storage = Arc::new(match linked {
                Some(linked) => OldFile::InStore(linked.shared_file(digest, executable)),
                None => OldFile::InHome { home: home.clone(), path: at.join(path) },
            });
            let mut file = File::stored(storage, Stored { size, digest });
            file.executable = executable;
            (path.clone(), file)
        };
        written.files.iter().map(file).collect()
    }
}

/// A marked block is its text, and any other value its JSON.
fn as_text(value: &Value) -> File {
    value.as_str().map_or_else(|| File::json(value), File::new)
}

/// A file that we wrote. It gives nothing that someone has changed since.
enum OldFile {
    InHome { home: Arc<Path>, path: RelPath },
    InStore(PathBuf),
}

impl Storage for OldFile {
    fn copy(&self, stored: Stored, to: &mut dyn Write) -> io::Result<()> {
        let file = match self {
            Self::InHome { home, path } => open_file(&Home::open(home)?.dir, path)?.into_std(),
            Self::InStore(path) => std::fs::File::open(path)?,
        };
        let mut bytes = Vec::new();
        file.take(stored.size).read_to_end(&mut bytes)?;
        if Digest::of(&bytes) != stored.digest {
            return Err(io::ErrorKind::InvalidData.into());
        }
        to.write_all(&bytes)
    }
}
