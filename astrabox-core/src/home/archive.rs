//! A plan as a tar of a new home.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use tar::{EntryType, Header};

use super::ledger::Ledger;
use super::survey::{NewTree, Survey};
use super::view::View;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::{FIXED_DATE, File, RelPath};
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

/// What an archive holds at a path, beside the directories above it.
enum Member<'a> {
    /// With its mode.
    File(File, u32),
    /// By its target.
    Link(&'a str),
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
        let private = |bytes: &[u8]| Member::File(File::new(bytes), PRIVATE_MODE);
        let mut members = BTreeMap::new();
        members.insert(Ledger::path(), private(&survey.ledger_after.to_bytes()?));
        for swap in &survey.swaps {
            match swap.new {
                Some(NewTree::Files(tree)) => {
                    for (path, file) in tree.iter() {
                        members
                            .insert(swap.path.join(path), Member::File(file.clone(), file.mode()));
                    }
                }
                Some(NewTree::Link(target)) => {
                    members.insert(swap.path.clone(), Member::Link(target));
                }
                None => {}
            }
        }
        for rewrite in &survey.rewrites {
            members.insert(rewrite.path.clone(), private(rewrite.text.as_bytes()));
        }
        if !prefix.is_root() {
            check_for_whiteouts(members.keys())?;
        }
        self.unpack()?;
        write(to, &members, prefix, owner).map_err(|error| {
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
    members: &BTreeMap<RelPath, Member<'_>>,
    prefix: &RelPath,
    owner: Owner,
) -> io::Result<()> {
    let header = |kind, mode, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner.uid.into());
        header.set_gid(owner.gid.into());
        header.set_mtime(FIXED_DATE);
        header.set_size(size);
        header
    };
    let mut archive = tar::Builder::new(io::BufWriter::with_capacity(1 << 16, to));
    let mut directories = HashSet::new();
    for (path, member) in members {
        let root = (!prefix.is_root()).then_some(RelPath::ROOT);
        for directory in root.into_iter().chain(path.ancestors()) {
            if directories.insert(directory.clone()) {
                let mut header = header(EntryType::Directory, 0o755, 0);
                archive.append_data(&mut header, prefix.join(&directory), io::empty())?;
            }
        }
        let path = prefix.join(path);
        match member {
            Member::File(file, mode) => {
                let mut header = header(EntryType::Regular, *mode, file.size());
                archive.append_data(&mut header, path, &*file.read()?)?;
            }
            Member::Link(target) => {
                archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
            }
        }
    }
    archive.into_inner()?.flush()
}
