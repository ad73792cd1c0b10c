//! Telling whether a directory of ours is as we wrote it, mostly without reading it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use serde::{Deserialize, Serialize};

use super::disk;
use super::ledger::{FileState, Fingerprint, file_key, own_path};
use super::view::open_file;
use crate::files::{Digest, DigestWriter, RelPath};
use crate::limits;

/// For each tree, a digest of its content and of its files' `stat` data when they last agreed.
/// As with git's index, deleting it costs only time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StatCache(pub BTreeMap<RelPath, Digest>);

impl StatCache {
    pub(super) fn path() -> RelPath {
        own_path("stat-v1.json")
    }
}

/// One file's `stat` data.
pub(super) type Stamp = [i64; 7];

pub(super) fn stamp(file: &Metadata) -> Stamp {
    [
        file.ino().cast_signed(),
        file.size().cast_signed(),
        file.mode().into(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ]
}

/// The stat cache's value for a tree, given each file's stamp by its key in the ledger.
pub(super) fn stat_digest(content: Digest, stamps: &BTreeMap<RelPath, Stamp>) -> Digest {
    let stamps: Vec<u8> = stamps.values().flatten().copied().flat_map(i64::to_le_bytes).collect();
    Digest::of_parts([content.as_ref(), &stamps])
}

/// What a tree of ours is, which decides whether a file that is added to it changes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TreeKind {
    /// Only an added manifest changes a Skill, since that would make a plugin of it.
    Skill,
    /// Any file may be a server, a hook or a command, apart from what running its scripts leaves.
    Plugin,
}

impl TreeKind {
    fn is_changed_by(self, added: &RelPath) -> bool {
        const LEFT_BY_SCRIPTS: [&str; 4] = ["node_modules", "__pycache__", ".venv", ".DS_Store"];
        match self {
            Self::Skill => added.names().next() == Some(".claude-plugin"),
            Self::Plugin => !added.names().any(|name| LEFT_BY_SCRIPTS.contains(&name)),
        }
    }
}

/// How a tree in the home compares with some content.
#[derive(Default)]
pub(super) struct Comparison {
    /// Whether the program would load what was written.
    pub is_intact: bool,
    /// Whether all that was written is there unchanged, whatever was added.
    pub is_complete: bool,
    /// Whether it is our link into a store, and not the files themselves.
    pub is_link: bool,
    /// Whether it holds anything but our unchanged files and empty directories.
    pub has_user_edits: bool,
    /// Our files that are unchanged. The root stands for a tree that is one file, or a link.
    pub unchanged: Vec<RelPath>,
    /// The directories that were found in it, each before those inside it.
    pub directories: Vec<RelPath>,
    /// If all of our files are unchanged, the value for the stat cache.
    pub stat_digest: Option<Digest>,
}

/// Compares what is at `path` with `content`. `cached_stat_digest` is what the stat cache has for
/// it.
pub(super) fn compare(
    home: &Dir,
    path: &RelPath,
    content: &Fingerprint,
    kind: TreeKind,
    cached_stat_digest: Option<Digest>,
) -> Comparison {
    let mut walk = Walk::new(content, kind);
    match home.symlink_metadata(path) {
        Ok(found) if found.is_symlink() && is_our_link(home, path, content) => {
            return Comparison {
                is_intact: true,
                is_complete: true,
                is_link: true,
                unchanged: vec![RelPath::ROOT],
                ..Comparison::default()
            };
        }
        Ok(found) if found.is_dir() && !content.files.contains_key("") => {
            walk.directory(home.open_dir_nofollow(path), &RelPath::ROOT);
        }
        Ok(found) => walk.file(RelPath::ROOT, found),
        Err(_) => return Comparison::default(),
    }
    let Walk { ours, directories, mut has_user_edits, has_changing_addition, .. } = walk;

    let stamps = ours.iter().map(|(key, file)| (key.clone(), stamp(&file.metadata))).collect();
    let current_stat_digest = stat_digest(content.digest, &stamps);
    let is_unchanged_by_stat = cached_stat_digest == Some(current_stat_digest);
    // A file that was saved this second may be saved again without its times moving.
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs().cast_signed());
    let has_settled = ours.values().all(|file| file.metadata.mtime() < now);
    let mut unchanged = Vec::new();
    for file in ours.into_values() {
        if is_unchanged_by_stat || file.is_as_written(home, path) {
            unchanged.push(file.path);
        } else {
            has_user_edits = true;
        }
    }
    let is_complete = unchanged.len() == content.files.len();
    Comparison {
        is_intact: is_complete && !has_changing_addition,
        is_complete,
        is_link: false,
        has_user_edits,
        unchanged,
        directories,
        stat_digest: (is_complete && has_settled).then_some(current_stat_digest),
    }
}

fn is_our_link(home: &Dir, path: &RelPath, content: &Fingerprint) -> bool {
    let Some(target) = &content.link else { return false };
    home.read_link_contents(path).is_ok_and(|found| found.as_os_str() == target.as_str())
}

/// A regular file at a path where we wrote one.
struct OurFile {
    path: RelPath,
    metadata: Metadata,
    written: FileState,
}

impl OurFile {
    fn is_as_written(&self, home: &Dir, tree: &RelPath) -> bool {
        let FileState { digest, size, executable } = self.written;
        let hash = || {
            let mut writer = DigestWriter::new(io::sink());
            let mut file = open_file(home, tree.join(&self.path))?.take(limits::FILE_BYTES + 1);
            io::copy(&mut file, &mut writer).map(|_| writer.digest())
        };
        self.metadata.len() == size
            && (self.metadata.mode() & 0o100 != 0) == executable
            && hash().ok() == Some(digest)
    }
}

/// Lists our files in a tree. It doesn't enter a directory that was added, which may be huge.
struct Walk<'a> {
    content: &'a Fingerprint,
    kind: TreeKind,
    /// `None` if the ledger knows some files only by the digests of their paths.
    our_directories: Option<BTreeSet<&'a str>>,
    /// By their keys in the ledger.
    ours: BTreeMap<RelPath, OurFile>,
    directories: Vec<RelPath>,
    has_user_edits: bool,
    has_changing_addition: bool,
}

impl<'a> Walk<'a> {
    fn new(content: &'a Fingerprint, kind: TreeKind) -> Self {
        let parents = |path: &'a RelPath| {
            let path = path.as_str();
            path.match_indices('/').map(move |(end, _)| &path[..end])
        };
        Self {
            content,
            kind,
            our_directories: (!content.has_long_paths())
                .then(|| content.files.keys().flat_map(parents).collect()),
            ours: BTreeMap::new(),
            directories: Vec::new(),
            has_user_edits: false,
            has_changing_addition: false,
        }
    }

    fn directory(&mut self, dir: io::Result<Dir>, here: &RelPath) {
        let listed = dir.and_then(|dir| Ok((dir.entries()?, dir)));
        let Ok((mut entries, dir)) = listed else {
            // What can't be looked at may be anything.
            self.added(here);
            return;
        };
        let is_ours = here.is_root()
            || self.our_directories.as_ref().is_none_or(|ours| ours.contains(here.as_str()));
        if !is_ours {
            if entries.next().is_some() {
                self.added(here);
            }
            return;
        }
        for entry in entries {
            let found = entry.ok().and_then(|entry| {
                let path = here.child(entry.file_name().to_str()?).ok()?;
                Some((path, entry.metadata().ok()?))
            });
            match found {
                Some((path, metadata)) if metadata.is_dir() => {
                    self.directories.push(path.clone());
                    // What is on another mount is not ours, whatever it looks like.
                    self.directory(disk::enter(&dir, path.name().as_ref(), disk::DEPTH), &path);
                }
                Some((path, metadata)) => self.file(path, metadata),
                None => self.added(here),
            }
        }
    }

    fn file(&mut self, path: RelPath, metadata: Metadata) {
        let key = file_key(&path);
        match self.content.files.get(&key) {
            Some(&written) if metadata.is_file() => {
                self.ours.insert(key, OurFile { path, metadata, written });
            }
            _ => self.added(&path),
        }
    }

    /// Records something at or in this path that we didn't write.
    fn added(&mut self, path: &RelPath) {
        self.has_user_edits = true;
        self.has_changing_addition |= self.kind.is_changed_by(path);
    }
}
