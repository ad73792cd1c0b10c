//! The record of what we wrote to a home. The agent can write to it, so nothing in it is trusted
//! outside a program's declared places.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::View;
use crate::edit::{Scaffold, Selector};
use crate::{Code, Diagnostic, Digest, FileTree, Pointer, RelPath};

const VERSION: u32 = 1;

/// A path in our own directory of the home.
pub(super) fn own(name: &str) -> RelPath {
    RelPath::trusted(".astrabox").join(&RelPath::trusted(name))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    version: u32,
    #[serde(with = "pairs")]
    pub entries: BTreeMap<Slot, Record>,
    pub files: BTreeMap<RelPath, FileRecord>,
    /// Directories that we made, and remove once they are empty.
    pub directories: BTreeSet<RelPath>,
}

/// Where an entry is, with every link resolved, so that two programs that reach it by different
/// paths share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Slot {
    pub path: RelPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub programs: BTreeSet<String>,
    /// What we last wrote there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Content>,
    /// What we were about to write. If the home holds it, the write happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intended: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub digest: Digest,
    /// For a tree: each file's digest and size, and whether it is executable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<RelPath, (Digest, u64, bool)>,
}

/// What we did to a configuration file besides its entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FileRecord {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scaffolds: Vec<Scaffold>,
}

impl Default for Ledger {
    fn default() -> Self {
        let (entries, files, directories) = Default::default();
        Self { version: VERSION, entries, files, directories }
    }
}

impl Ledger {
    pub(super) fn load(view: View<'_>) -> Result<Self, Diagnostic> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        if view.metadata(&own(""))?.is_some_and(|found| !found.is_dir()) {
            return Err(super::unreadable(&own(""), "it is not a directory"));
        }
        // A power cut can leave a first ledger empty.
        let Some((bytes, _)) =
            view.read(&own("ledger.json"))?.filter(|(bytes, _)| !bytes.is_empty())
        else {
            return Ok(Self::default());
        };
        if let Ok(ledger @ Self { version: VERSION, .. }) = serde_json::from_slice(&bytes) {
            return Ok(ledger);
        }
        let (why, help) = match serde_json::from_slice(&bytes) {
            Ok(Header { version }) if version > VERSION => {
                ("is from a newer AstraBox", "upgrade AstraBox")
            }
            _ => (
                "is damaged",
                "delete it; what it recorded then counts as the user's own, and stays",
            ),
        };
        let message = format!("~/{} {why}", own("ledger.json"));
        Err(Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.selector.iter().try_for_each(|selector| write!(f, "`{selector}` in "))?;
        write!(f, "~/{}", self.path)
    }
}

impl Content {
    pub(super) fn of_value(value: &serde_json::Value) -> Self {
        Self { digest: Digest::of_value(value), files: BTreeMap::new() }
    }

    pub(super) fn of_tree(tree: &FileTree) -> Self {
        let files = tree
            .iter()
            .map(|(path, file)| (path.clone(), (file.digest(), file.size(), file.executable)));
        Self { digest: tree.digest(), files: files.collect() }
    }
}

/// A map whose keys aren't text, as a list of pairs.
mod pairs {
    use super::{BTreeMap, Deserialize, Record, Slot};

    pub(super) fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Slot, Record>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<Slot, Record>, D::Error> {
        Vec::<(Slot, Record)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
