//! Reads of a large configuration file only what matters, and remembers where in it that is.
//!
//! Claude Code keeps each project's history in the file that holds its servers. While that file's
//! `stat` data stays the same, looking at the home costs the same whatever its size.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ledger::own_path;
use super::trees::stamp;
use super::view::{FileSnapshot, View};
use crate::files::{Digest, RelPath};
use crate::format::excerpt::{Excerpt, Patterns};
use crate::limits;
use crate::program::ConfigFile;

/// A smaller file is read whole, which is as quick.
const LARGE_FILE: u64 = 32 << 10;

/// The excerpts that one survey reads.
pub(super) struct Excerpts<'a> {
    view: View<'a>,
    before: OnceCell<ExcerptCache>,
    after: RefCell<ExcerptCache>,
    /// `None` for a file that has no excerpt.
    texts: RefCell<BTreeMap<RelPath, Option<Vec<u8>>>>,
}

/// Each file's excerpt, with a digest of the patterns and the `stat` data that it holds for.
/// Deleting it costs only time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ExcerptCache(BTreeMap<RelPath, (Digest, Excerpt)>);

impl ExcerptCache {
    pub(super) fn path() -> RelPath {
        own_path("excerpts-v1.json")
    }
}

impl<'a> Excerpts<'a> {
    pub(super) fn new(view: View<'a>) -> Self {
        Self { view, before: OnceCell::new(), after: RefCell::default(), texts: RefCell::default() }
    }

    /// The excerpt of the file at a resolved path. With `None`, the file is to be read whole, which
    /// also says what is wrong with it.
    pub(super) fn read(&self, path: &RelPath, file: &ConfigFile) -> Option<FileSnapshot> {
        let patterns = file.excerpt?;
        let (opened, metadata) = self.view.open(path).ok()??;
        if !(LARGE_FILE..=limits::CONFIG_BYTES).contains(&metadata.len()) {
            return None;
        }
        let mut texts = self.texts.borrow_mut();
        let text = texts.entry(path.clone()).or_insert_with(|| {
            let key = cache_key(&metadata, patterns);
            let may_be_kept = has_settled(&metadata);
            let (excerpt, text) = self
                .remembered(path, key, &opened.into_std())
                .or_else(|| self.scan(path, patterns))?;
            if may_be_kept {
                self.after.borrow_mut().0.insert(path.clone(), (key, excerpt));
            }
            Some(text)
        });
        Some(FileSnapshot { bytes: text.clone()?, metadata })
    }

    /// The files of which an excerpt was read.
    pub(super) fn paths(&self) -> Vec<RelPath> {
        let texts = self.texts.borrow();
        texts.iter().filter(|(_, text)| text.is_some()).map(|(path, _)| path.clone()).collect()
    }

    /// The cache for the next survey, if that differs from this one's.
    pub(super) fn new_cache(&self) -> Option<ExcerptCache> {
        let after = self.after.take();
        (!after.0.is_empty() && self.before.get() != Some(&after)).then_some(after)
    }

    fn remembered(
        &self,
        path: &RelPath,
        key: Digest,
        file: &std::fs::File,
    ) -> Option<(Excerpt, Vec<u8>)> {
        let cache = self.before.get_or_init(|| self.view.read_cache(&ExcerptCache::path()));
        let (known_key, excerpt) = cache.0.get(path)?;
        if *known_key != key || excerpt.size() > limits::CONFIG_BYTES {
            return None;
        }
        let text = excerpt.text(|buffer, offset| file.read_exact_at(buffer, offset)).ok()?;
        Some((excerpt.clone(), text))
    }

    fn scan(&self, path: &RelPath, patterns: Patterns) -> Option<(Excerpt, Vec<u8>)> {
        let whole = self.view.read(path).ok()??.bytes;
        let excerpt = Excerpt::of(str::from_utf8(&whole).ok()?, patterns)?;
        let copy = |buffer: &mut [u8], offset: u64| {
            buffer.copy_from_slice(&whole[offset as usize..][..buffer.len()]);
            Ok(())
        };
        let text = excerpt.text(copy).ok()?;
        Some((excerpt, text))
    }
}

fn cache_key(file: &Metadata, patterns: Patterns) -> Digest {
    Digest::of(json!([stamp(file), patterns]).to_string())
}

/// Whether the file's next change is sure to move its time. The kernel's clock ticks a hundred
/// times a second, and some file systems count whole seconds.
fn has_settled(file: &Metadata) -> bool {
    let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2000 } else { 20 });
    let changed = Duration::new(file.ctime().cast_unsigned(), file.ctime_nsec() as u32);
    UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(changed) > tick)
}
