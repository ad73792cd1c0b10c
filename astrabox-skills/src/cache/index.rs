//! What one source gave at one pin: its files, and where in which pack each content is.

use std::io;

use astrabox_core::files::{Digest, RelPath};
use astrabox_core::limits;
use serde::{Deserialize, Serialize};

use super::damaged;
use crate::source::http::Route;

/// No index of an allowed number of allowed paths is larger.
pub(super) const INDEX_BYTES: u64 = (limits::FILES * 2 * limits::PATH_BYTES) as u64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    /// Ties the index to its name.
    pub(super) key: Digest,
    pub route: Route,
    /// Each Skill's or plugin's directory.
    pub roots: Vec<RelPath>,
    /// What a plugin is installed without, each with the reason.
    pub skipped: Vec<(RelPath, String)>,
    /// Each pack's key and size.
    pub(super) packs: Vec<(Digest, u64)>,
    /// Each file's path, whether it is executable, and its content.
    pub(super) files: Vec<(RelPath, bool, Content)>,
}

/// One distinct content. It is stored as a tuple, since there are many.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "ContentTuple", into = "ContentTuple")]
pub(super) struct Content {
    /// Its pack's position among the index's.
    pub pack: usize,
    pub offset: u64,
    pub size: u64,
    pub digest: Digest,
    /// Its id in git, by which a later commit is seen to have it too.
    pub object_id: Option<String>,
    /// The first line that holds invisible characters.
    pub hidden_line: Option<usize>,
}

type ContentTuple = (usize, u64, u64, Digest, Option<String>, Option<usize>);

impl Index {
    /// Its JSON, after a digest of that and a secret. With an empty secret, the digest only shows
    /// damage. With another it also shows who wrote it.
    pub(super) fn seal(&self, secret: &[u8]) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([Digest::of_parts([secret, &json]).as_ref(), &json].concat())
    }

    /// Fails unless this is what [`seal`](Self::seal) made of the index with this key.
    pub(super) fn unseal(bytes: &[u8], key: Digest, secret: &[u8]) -> io::Result<Self> {
        let (seal, json) = bytes.split_first_chunk::<32>().ok_or_else(damaged)?;
        // Digests of the two are compared, so that the time taken says nothing of the right one.
        if Digest::of(Digest::of_parts([secret, json])) != Digest::of(seal) {
            return Err(damaged());
        }
        let index: Self = serde_json::from_slice(json)?;
        let is_whole = index.contents().all(|content| content.pack < index.packs.len());
        if index.key == key && is_whole { Ok(index) } else { Err(damaged()) }
    }

    /// The content of each file.
    pub(super) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.files.iter().map(|(_, _, content)| content)
    }

    pub(super) fn contents_in(&self, pack: usize) -> impl Iterator<Item = &Content> {
        self.contents().filter(move |content| content.pack == pack)
    }

    /// The files that hold invisible characters, each with the first such line.
    pub(crate) fn hidden(&self) -> Vec<(RelPath, usize)> {
        self.files
            .iter()
            .filter_map(|(path, _, content)| Some((path.clone(), content.hidden_line?)))
            .collect()
    }
}

impl From<ContentTuple> for Content {
    fn from((pack, offset, size, digest, object_id, hidden_line): ContentTuple) -> Self {
        Self { pack, offset, size, digest, object_id, hidden_line }
    }
}

impl From<Content> for ContentTuple {
    fn from(Content { pack, offset, size, digest, object_id, hidden_line }: Content) -> Self {
        (pack, offset, size, digest, object_id, hidden_line)
    }
}
