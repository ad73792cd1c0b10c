//! A plan as a tar of a new home.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use tar::{EntryType, Header};

use super::ledger::Ledger;
use super::survey::Survey;
use super::view::View;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::{File, FileTree, RelPath};
use crate::home::Report;
use crate::plan::Plan;

/// The mode of the ledger and of configuration files.
const PRIVATE_MODE: u32 = 0o600;

/// Whom the files of an archive belong to. The default is root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// The user's id.
    pub uid: u32,
    /// The group's id.
    pub gid: u32,
}

impl Plan {
    /// What applying this plan to an empty home would change.
    pub fn diff_empty(&self) -> Result<Report, Diagnostics> {
        Ok(Survey::take(self, View::of(None, self))?.report)
    }

    /// Writes an empty home with this plan applied, ledger included, as a tar whose paths start
    /// at `prefix`. The same plan gives the same bytes.
    ///
    /// Unpacking it replaces whole files, so it is for new homes. With a prefix it can be an
    /// image's layer, and a name that a layer would take for a deletion is refused. This blocks.
    pub fn write_tar(
        &self,
        to: impl Write,
        prefix: &RelPath,
        owner: Owner,
    ) -> Result<Report, Diagnostics> {
        self.recorded(None, || self.write_new_home(to, prefix, owner))
    }

    fn write_new_home(
        &self,
        to: impl Write,
        prefix: &RelPath,
        owner: Owner,
    ) -> Result<Report, Diagnostics> {
        let survey = Survey::take(self, View::of(None, self))?;
        let mut files = BTreeMap::new();
        files.insert(Ledger::path(), (File::new(survey.ledger_after.to_bytes()?), PRIVATE_MODE));
        for swap in &survey.swaps {
            for (path, file) in swap.new.into_iter().flat_map(FileTree::iter) {
                files.insert(swap.path.join(path), (file.clone(), file.mode()));
            }
        }
        for rewrite in &survey.rewrites {
            files.insert(rewrite.path.clone(), (File::new(&rewrite.text), PRIVATE_MODE));
        }
        if !prefix.is_root() {
            check_for_whiteouts(files.keys())?;
        }
        write(to, &files, prefix, owner).map_err(|error| {
            let message = format!("the archive can't be written: {error}");
            Diagnostic::error(Code::HomeUnwritable, &Pointer::ROOT, message, "prepare again")
                .with_source(error)
        })?;
        Ok(survey.report)
    }
}

/// In an OCI image's layer, a name that starts with `.wh.` is no file: it deletes one.
fn check_for_whiteouts<'a>(mut paths: impl Iterator<Item = &'a RelPath>) -> Result<(), Diagnostic> {
    let Some(path) = paths.find(|path| path.names().any(|name| name.starts_with(".wh."))) else {
        return Ok(());
    };
    let message = format!("in an image's layer, ~/{path} would delete a file and not add one");
    let help = "rename it in its source, so that no name starts with `.wh.`";
    Err(Diagnostic::error(Code::InvalidRequest, &Pointer::ROOT, message, help))
}

fn write(
    to: impl Write,
    files: &BTreeMap<RelPath, (File, u32)>,
    prefix: &RelPath,
    owner: Owner,
) -> io::Result<()> {
    // Any fixed date would do, but zip and some build tools refuse those before 1980.
    const DATE: u64 = 946_684_800;
    let mut archive = tar::Builder::new(io::BufWriter::with_capacity(1 << 16, to));
    let mut append = |path: &RelPath, kind, mode, bytes: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner.uid.into());
        header.set_gid(owner.gid.into());
        header.set_mtime(DATE);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, prefix.join(path), bytes)
    };
    let mut directories = HashSet::new();
    if !prefix.is_root() {
        append(&RelPath::ROOT, EntryType::Directory, 0o755, &[])?;
    }
    for (path, (file, mode)) in files {
        for directory in path.ancestors() {
            if directories.insert(directory.clone()) {
                append(&directory, EntryType::Directory, 0o755, &[])?;
            }
        }
        append(path, EntryType::Regular, *mode, &file.read()?)?;
    }
    archive.into_inner()?.flush()
}
