//! The contents that the cache has from earlier commits, so that a new one costs only what changed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use git2::Oid;

use super::Bundle;
use super::index::Content;
use super::pack::Pack;

/// By their ids in git.
#[derive(Default)]
pub(crate) struct KnownContents(HashMap<Oid, (Arc<Pack>, Content)>);

impl KnownContents {
    pub(crate) fn add(&mut self, bundle: &Bundle) {
        for content in bundle.index.contents() {
            if let Some(Ok(id)) = content.object_id.as_deref().map(str::parse) {
                self.0.insert(id, (bundle.packs[content.pack].clone(), content.clone()));
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn get(&self, id: Oid) -> Option<&(Arc<Pack>, Content)> {
        self.0.get(&id)
    }

    pub(crate) fn size(&self, id: Oid) -> Option<u64> {
        self.get(id).map(|(_, content)| content.size)
    }

    /// `None` if it isn't known.
    pub(crate) fn copy(&self, id: Oid, to: &mut dyn Write) -> Option<io::Result<()>> {
        self.get(id).map(|(pack, content)| pack.copy(content, to))
    }

    /// Whether no damage has been found in any of them.
    pub(crate) fn is_sound(&self) -> bool {
        let packs: HashMap<_, _> = self.0.values().map(|(pack, _)| (pack.key, pack)).collect();
        packs.values().all(|pack| pack.is_sound())
    }
}
