//! All that one source gave at one pin: an index, with its packs open.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use astrabox_core::files::{Digest, File, FileTree};
use astrabox_core::internal::{Storage, Stored};

use super::damaged;
use super::index::{Content, Index};
use super::pack::Pack;
use crate::budget::{Budget, Cost};
use crate::failure::Failure;

pub(crate) struct Bundle {
    pub index: Index,
    /// In the order of the index's.
    pub(super) packs: Vec<Arc<Pack>>,
    /// The position of a file that has each content. A run that finds its home unchanged reads few.
    by_digest: OnceLock<HashMap<Digest, usize>>,
}

impl Bundle {
    pub(super) fn new(index: Index, packs: Vec<Arc<Pack>>) -> Self {
        Self { index, packs, by_digest: OnceLock::new() }
    }

    /// Whether no damage has been found in it.
    pub(crate) fn is_sound(&self) -> bool {
        self.packs.iter().all(|pack| pack.is_sound())
    }

    /// Counts its files against an Agent's limits.
    pub(crate) fn charge(&self, budget: &Budget) -> Result<(), Failure> {
        budget.spend(Cost::Files, self.index.files.len() as u64)?;
        budget.spend(Cost::Bytes, self.index.contents().map(|content| content.size).sum())
    }

    /// Its files, whose contents are read through `storage` when they are needed.
    pub(crate) fn files(&self, storage: &Arc<dyn Storage>) -> FileTree {
        let file = |(path, executable, Content { size, digest, .. }): &(_, bool, _)| {
            let mut file = File::stored(storage.clone(), Stored { size: *size, digest: *digest });
            file.executable = *executable;
            (Clone::clone(path), file)
        };
        self.index.files.iter().map(file).collect()
    }

    /// Checks a content before any of it is used. A small one is returned, to be read only once.
    pub(crate) fn check(&self, stored: Stored) -> io::Result<Option<Cow<'_, [u8]>>> {
        const SMALL: u64 = 1 << 20;
        if stored.size > SMALL {
            return self.write(stored, &mut io::sink()).map(|()| None);
        }
        let content = self.content(stored)?;
        self.packs[content.pack].load(content).map(Some)
    }

    /// Writes a content that [`check`](Self::check) has passed, given what that returned.
    pub(crate) fn copy_checked(
        &self,
        stored: Stored,
        checked: Option<Cow<'_, [u8]>>,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        match checked {
            Some(bytes) => to.write_all(&bytes),
            None => self.write(stored, to),
        }
    }

    fn write(&self, stored: Stored, to: &mut dyn Write) -> io::Result<()> {
        let content = self.content(stored)?;
        self.packs[content.pack].copy(content, to)
    }

    fn content(&self, stored: Stored) -> io::Result<&Content> {
        let by_digest = self.by_digest.get_or_init(|| {
            self.index
                .contents()
                .enumerate()
                .map(|(position, content)| (content.digest, position))
                .collect()
        });
        let (_, _, content) =
            &self.index.files[*by_digest.get(&stored.digest).ok_or_else(damaged)?];
        Ok(content)
    }
}

impl Storage for Bundle {
    fn copy(&self, stored: Stored, to: &mut dyn Write) -> io::Result<()> {
        self.copy_checked(stored, self.check(stored)?, to)
    }
}
