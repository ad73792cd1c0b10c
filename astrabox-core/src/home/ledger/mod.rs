//! The record of what we wrote to a home. The agent can write to it, so nothing in it is trusted
//! outside a program's declared places.

mod long_paths;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::BufReader;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::errors::{too_large, unreadable};
use super::view::View;
use crate::diagnostic::{Code, Diagnostic, Pointer};
use crate::files::{Digest, File, FileTree, RelPath};
use crate::format::edit::{Scaffold, Selector};
use crate::format::lenient::none_if_mistyped;
use crate::format::version::parse_versioned;
use crate::limits;
use crate::net::Pin;
use crate::review::Outline;
pub(super) use long_paths::file_key;

/// The newest format. Format 2 adds [`long_paths`], format 3 marked blocks and format 4 links, and
/// each is written only for what it adds.
const VERSION: u32 = 4;
/// Bytes in a ledger of format 1 with the most and the longest paths, while an update is under way.
const FILE_BYTES: u64 = 1 << 30;

/// A path in our own directory of the home.
pub(super) fn own_path(name: &str) -> RelPath {
    RelPath::trusted(".astrabox").join(&RelPath::trusted(name))
}

/// What AstraBox has written to a home, and may therefore change or remove.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    #[serde(with = "pairs")]
    pub entries: BTreeMap<Address, Record>,
    pub files: BTreeMap<RelPath, FileRecord>,
    /// Directories that we made, and remove once they are empty.
    pub directories: BTreeSet<RelPath>,
}

/// Where an entry is, with every link resolved, so that two programs that reach it by different
/// paths share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Address {
    pub path: RelPath,
    /// The entry in that file. `None` if the entry is the whole file or directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

/// What the ledger knows of one entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The programs whose plans have this entry. It goes when the last one drops it.
    pub programs: BTreeSet<String>,
    /// What we last wrote there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Fingerprint>,
    /// What we were about to write. If the home holds it, the write happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intended: Option<Fingerprint>,
    /// Where its source stood. Like the outline, it only describes the next change.
    #[serde(default, deserialize_with = "none_if_mistyped")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The outline of its extension, if it is that one's first entry.
    #[serde(default, deserialize_with = "none_if_mistyped")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
}

/// Enough of a value or a tree to know it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub digest: Digest,
    /// For a tree: its files, each by its [`file_key`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: Arc<BTreeMap<RelPath, FileState>>,
    /// For a tree that is in a store: the target of the link that stands for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// A file as it was written. The ledger has it as a list of three.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "(Digest, u64, bool)", from = "(Digest, u64, bool)")]
pub(super) struct FileState {
    pub digest: Digest,
    pub size: u64,
    pub executable: bool,
}

impl From<FileState> for (Digest, u64, bool) {
    fn from(FileState { digest, size, executable }: FileState) -> Self {
        (digest, size, executable)
    }
}

impl From<(Digest, u64, bool)> for FileState {
    fn from((digest, size, executable): (Digest, u64, bool)) -> Self {
        Self { digest, size, executable }
    }
}

/// What we did to a configuration file besides its entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FileRecord {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scaffolds: Vec<Scaffold>,
}

impl Ledger {
    pub(super) fn path() -> RelPath {
        own_path("ledger.json")
    }

    /// Whether it lists a whole file or directory at this path.
    pub(super) fn has_tree(&self, path: &RelPath) -> bool {
        self.entries.contains_key(&Address { path: path.clone(), selector: None })
    }

    pub(super) fn load(view: View<'_>) -> Result<Self, Diagnostic> {
        // A power cut can leave a first ledger empty.
        let bytes = Self::read(view)?;
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        parse_versioned(&bytes, VERSION).map_err(|error| {
            let message = format!("~/{} {error}", Self::path());
            let help =
                error.help("delete it; what it recorded then counts as the user's own, and stays");
            Diagnostic::error(Code::HomeFileUnreadable, &Pointer::ROOT, message, help)
        })
    }

    fn read(view: View<'_>) -> Result<Vec<u8>, Diagnostic> {
        if view.metadata(&own_path(""))?.is_some_and(|found| !found.is_dir()) {
            return Err(unreadable(&own_path(""), "it is not a directory"));
        }
        let Some((file, metadata)) = view.open(&Self::path())? else { return Ok(Vec::new()) };
        if metadata.len() > FILE_BYTES {
            return Err(Self::past_limit());
        }
        let shortened = long_paths::read_shortened(BufReader::with_capacity(1 << 16, file));
        shortened
            .map_err(|error| unreadable(&Self::path(), &error.to_string()))?
            .ok_or_else(Self::past_limit)
    }

    /// Fails rather than give a ledger that the next run couldn't read.
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>, Diagnostic> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            ledger: &'a Ledger,
        }
        let records = self.entries.values();
        let contents: Vec<&Fingerprint> =
            records.flat_map(|record| record.written.iter().chain(&record.intended)).collect();
        let mut selectors = self.entries.keys().filter_map(|address| address.selector.as_ref());
        let version = if contents.iter().any(|content| content.link.is_some()) {
            4
        } else if selectors.any(|selector| selector.is_block) {
            3
        } else if contents.iter().any(|content| content.has_long_paths()) {
            2
        } else {
            1
        };
        let files: usize = contents.iter().map(|content| content.files.len()).sum();
        let bytes = serde_json::to_vec(&Versioned { version, ledger: self });
        let bytes = bytes.map_err(Diagnostic::internal)?;
        if bytes.len() as u64 > limits::CONFIG_BYTES || files > long_paths::FILES {
            return Err(Self::past_limit());
        }
        Ok(bytes)
    }

    fn past_limit() -> Diagnostic {
        let mebibytes = limits::CONFIG_BYTES >> 20;
        let files = long_paths::FILES;
        let why = format!("it is larger than {mebibytes} MiB, or lists more than {files} files");
        too_large(&Self::path(), &why)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.selector {
            Some(selector) => write!(f, "`{selector}` in ~/{}", self.path),
            None => write!(f, "~/{}", self.path),
        }
    }
}

impl Fingerprint {
    pub(super) fn of_value(value: &serde_json::Value) -> Self {
        Self { digest: Digest::of_value(value), files: Arc::default(), link: None }
    }

    pub(super) fn of_tree(tree: &FileTree, link: Option<&str>) -> Self {
        let state = |file: &File| FileState {
            digest: file.digest(),
            size: file.size(),
            executable: file.executable,
        };
        let files = tree.iter().map(|(path, file)| (file_key(path), state(file)));
        Self {
            digest: tree.digest(),
            files: Arc::new(files.collect()),
            link: link.map(str::to_owned),
        }
    }

    /// Whether both stand for the same content, held in the same way.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.digest == other.digest && self.link == other.link
    }

    /// Whether some of its files are known only by the digests of their paths.
    pub(super) fn has_long_paths(&self) -> bool {
        self.files.keys().any(|key| key.as_str().starts_with(long_paths::DIGEST_PREFIX))
    }
}

/// A map whose keys aren't text, as a list of pairs.
mod pairs {
    use super::{Address, BTreeMap, Deserialize, Record};

    pub(super) fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Address, Record>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<Address, Record>, D::Error> {
        Vec::<(Address, Record)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
