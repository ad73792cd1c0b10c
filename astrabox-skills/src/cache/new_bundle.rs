//! Makes a bundle of a source's files. Contents that an earlier pack holds stay there, and the
//! others go into one new pack.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use astrabox_core::files::Digest;
use astrabox_core::internal::DigestWriter;
use tempfile::NamedTempFile;

use super::backing::Backing;
use super::index::{Content, Index};
use super::pack::Pack;
use super::{Bundle, Cache, EntryKey, KnownContents, damaged};
use crate::hidden::Scanner;
use crate::source::files::{FileSource, NodeId};
use crate::source::http::Route;
use crate::source::walk::FileList;

/// How many earlier packs a bundle may use. What it needs of any other is copied.
const EARLIER_PACKS: usize = 4;

/// What a bundle is made from.
pub(crate) struct NewBundle<'a> {
    pub key: EntryKey,
    pub file_list: &'a FileList,
    pub source: &'a dyn FileSource,
    pub known: &'a KnownContents,
    pub route: &'a Route,
}

/// Where each distinct content of a bundle goes.
pub(super) struct Layout<'a> {
    new: &'a NewBundle<'a>,
    earlier_packs: Vec<Arc<Pack>>,
    in_earlier_packs: HashMap<NodeId, Content>,
    /// The contents of the new pack, in their order there.
    to_write: Vec<NodeId>,
    /// The size of the new pack.
    pub bytes: u64,
}

impl<'a> NewBundle<'a> {
    /// A bundle that lasts only while it is in use.
    pub(crate) fn uncached(&self, cache: &Cache) -> io::Result<Bundle> {
        let layout = self.layout();
        let mut written = Vec::new();
        let backing = Backing::written(layout.bytes, cache, |to| {
            written = layout.write_contents(to)?;
            Ok(())
        })?;
        let pack = Pack::uncached(layout.pack_key(&written), layout.bytes, backing);
        layout.bundle(Some(pack), written)
    }

    pub(super) fn layout(&'a self) -> Layout<'a> {
        let mut seen = HashSet::new();
        let distinct: Vec<NodeId> =
            self.file_list.files().map(|(_, blob)| blob.id).filter(|id| seen.insert(*id)).collect();
        let earlier_packs = self.packs_worth_keeping(&distinct);
        let mut layout = Layout {
            new: self,
            earlier_packs,
            in_earlier_packs: HashMap::new(),
            to_write: Vec::new(),
            bytes: 0,
        };
        for id in distinct {
            let kept = self.known_content(id).and_then(|(pack, content)| {
                let pack = layout.earlier_packs.iter().position(|kept| kept.key == pack.key)?;
                Some(Content { pack, ..content.clone() })
            });
            if let Some(content) = kept {
                layout.in_earlier_packs.insert(id, content);
            } else {
                layout.bytes += self.source.size(id).unwrap_or(0);
                layout.to_write.push(id);
            }
        }
        layout
    }

    fn known_content(&self, id: NodeId) -> Option<&(Arc<Pack>, Content)> {
        self.known.get(self.source.git_id(id)?)
    }

    /// The earlier packs that hold most of these contents. One of which less than half is still
    /// used is left to be evicted.
    fn packs_worth_keeping(&self, contents: &[NodeId]) -> Vec<Arc<Pack>> {
        let mut uses: BTreeMap<Digest, (&Arc<Pack>, u64)> = BTreeMap::new();
        for (pack, content) in contents.iter().filter_map(|id| self.known_content(*id)) {
            uses.entry(pack.key).or_insert((pack, 0)).1 += content.size;
        }
        let mut uses: Vec<_> = uses
            .into_values()
            .filter(|(pack, used)| pack.is_cached() && used * 2 >= pack.size)
            .collect();
        uses.sort_by_key(|(_, used)| Reverse(*used));
        uses.into_iter().take(EARLIER_PACKS).map(|(pack, _)| pack.clone()).collect()
    }
}

impl Layout<'_> {
    /// Writes the new pack into the cache's directory, unless there is nothing new.
    pub(super) fn write(&self, directory: &Path, cache: &Cache) -> io::Result<Bundle> {
        if self.to_write.is_empty() {
            return self.bundle(None, Vec::new());
        }
        let staged = NamedTempFile::new_in(directory)?;
        let mut writer = BufWriter::with_capacity(1 << 16, staged.as_file());
        let written = self.write_contents(&mut writer)?;
        writer.flush()?;
        drop(writer);
        let pack = Pack::commit(staged, self.pack_key(&written), self.bytes, cache)?;
        self.bundle(Some(pack), written)
    }

    fn write_contents(&self, to: &mut dyn Write) -> io::Result<Vec<Content>> {
        let source = self.new.source;
        let mut offset = 0;
        let mut written = Vec::new();
        for id in &self.to_write {
            let mut writer = DigestWriter::new(&mut *to);
            let mut scanner = Scanner::new(&mut writer);
            source.copy(*id, &mut scanner)?;
            let hidden_line = scanner.line();
            written.push(Content {
                pack: self.earlier_packs.len(),
                offset,
                size: writer.size(),
                digest: writer.digest(),
                object_id: source.git_id(*id).map(|id| id.to_string()),
                hidden_line,
            });
            offset += writer.size();
        }
        Ok(written)
    }

    /// The same contents of the same repository, for the same credential, give the same key.
    fn pack_key(&self, contents: &[Content]) -> Digest {
        Digest::of_parts(
            [self.new.key.scope].into_iter().chain(contents.iter().map(|content| content.digest)),
        )
    }

    fn bundle(&self, new_pack: Option<Pack>, written: Vec<Content>) -> io::Result<Bundle> {
        let NewBundle { key, file_list, route, .. } = self.new;
        let written: HashMap<NodeId, Content> =
            self.to_write.iter().copied().zip(written).collect();
        let mut files = Vec::new();
        for (path, blob) in file_list.files() {
            let content = written
                .get(&blob.id)
                .or(self.in_earlier_packs.get(&blob.id))
                .ok_or_else(damaged)?;
            files.push((path.clone(), blob.executable, content.clone()));
        }
        let packs: Vec<Arc<Pack>> =
            self.earlier_packs.iter().cloned().chain(new_pack.map(Arc::new)).collect();
        let index = Index {
            key: key.at_pin,
            route: (*route).clone(),
            roots: file_list.roots.clone(),
            skipped: file_list.skipped.clone(),
            packs: packs.iter().map(|pack| (pack.key, pack.size)).collect(),
            files,
        };
        Ok(Bundle::new(index, packs))
    }
}
