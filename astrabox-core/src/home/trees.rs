//! Telling whether a directory of ours is as we wrote it, mostly without reading it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use serde::{Deserialize, Serialize};

use super::ledger::{Content, own};
use super::{View, open_file};
use crate::{Digest, RelPath, limits};

/// For each tree, a digest of its content and of its files' `stat` data when they last agreed.
/// As with git's index, deleting it costs only time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StatCache(pub BTreeMap<RelPath, Digest>);

impl StatCache {
    pub(super) fn load(view: View<'_>) -> Self {
        let bytes = view.read(&own("stat-v1.json")).ok().flatten();
        bytes.and_then(|(bytes, _)| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }
}

/// One file's `stat` data.
pub(super) fn stamp(file: &Metadata) -> [i64; 7] {
    let (inode, size) = (file.ino().cast_signed(), file.size().cast_signed());
    [
        inode,
        size,
        file.mode().into(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ]
}

/// The stat cache's value for files with these stamps, in the order of their paths.
pub(super) fn seal(content: Digest, stamps: impl Iterator<Item = [i64; 7]>) -> Digest {
    let stamps: Vec<u8> = stamps.flatten().flat_map(i64::to_le_bytes).collect();
    Digest::of_parts([content.as_ref(), &stamps])
}

/// How a tree in the home compares with some content. Files that were added don't count.
#[derive(Default)]
pub(super) struct Comparison {
    /// The files that differ or are gone.
    pub changed: BTreeSet<RelPath>,
    /// If there are none, the value for the stat cache.
    pub seal: Option<Digest>,
}

pub(super) fn compare(
    home: &Dir,
    path: &RelPath,
    content: &Content,
    cache: &StatCache,
) -> Comparison {
    let whole_file = content.files.contains_key("");
    let root = if whole_file { home.try_clone() } else { home.open_dir_nofollow(path) };
    let Ok(root) = root else {
        return Comparison { changed: content.files.keys().cloned().collect(), seal: None };
    };
    // `stat` by one name in an open directory is a single system call.
    let mut open: Option<(RelPath, io::Result<Dir>)> = None;
    let mut stat = |file: &RelPath| {
        let parent = file.parent();
        let (_, dir) = match open.take() {
            Some(same) if same.0 == parent => open.insert(same),
            _ => open.insert((parent.clone(), root.open_dir(&parent))),
        };
        dir.as_ref().ok()?.symlink_metadata(file.name()).ok().filter(Metadata::is_file)
    };
    let at = |file: &'_ RelPath| if whole_file { path.clone() } else { file.clone() };
    let found: Vec<Option<Metadata>> = content.files.keys().map(|file| stat(&at(file))).collect();
    let sealed = seal(content.digest, found.iter().flatten().map(stamp));
    if cache.0.get(path) == Some(&sealed) {
        return Comparison { changed: BTreeSet::new(), seal: Some(sealed) };
    }
    let same =
        |file: &RelPath, (digest, size, executable): (Digest, u64, bool), found: &Metadata| {
            let hash = || -> io::Result<Digest> {
                let file = open_file(&root, &at(file))?.take(limits::FILE_BYTES + 1);
                Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
            };
            found.len() == size
                && (found.mode() & 0o100 != 0) == executable
                && hash().ok() == Some(digest)
        };
    let files = content.files.iter().zip(&found);
    let differ = files.filter(|((file, wanted), found)| {
        !found.as_ref().is_some_and(|found| same(file, **wanted, found))
    });
    let changed: BTreeSet<RelPath> = differ.map(|((file, _), _)| file.clone()).collect();
    // A file that was saved this second may be saved again without its times moving.
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs().cast_signed());
    let settled = found.iter().flatten().all(|file| file.mtime() < now);
    Comparison { seal: (changed.is_empty() && settled).then_some(sealed), changed }
}

/// Whether anything but `ours` and empty directories is at or below `path`. When in doubt, yes.
pub(super) fn holds_more_than(home: &Dir, path: &RelPath, ours: &BTreeSet<RelPath>) -> bool {
    fn walk(dir: &Dir, here: &RelPath, ours: &BTreeSet<RelPath>) -> Option<()> {
        dir.entries().ok()?.try_for_each(|entry| {
            let entry = entry.ok()?;
            let path = here.child(entry.file_name().to_str()?).ok()?;
            match entry.file_type().ok()? {
                kind if kind.is_dir() => {
                    walk(&dir.open_dir_nofollow(entry.file_name()).ok()?, &path, ours)
                }
                kind => (kind.is_file() && ours.contains(&path)).then_some(()),
            }
        })
    }
    !ours.contains("")
        && home
            .open_dir_nofollow(path)
            .ok()
            .and_then(|dir| walk(&dir, &RelPath::ROOT, ours))
            .is_none()
}
