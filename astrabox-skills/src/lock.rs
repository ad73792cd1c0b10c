//! The lock: the commit that each source stood at.

use std::collections::BTreeMap;

use astrabox_core::reader::{At, Reader};
use astrabox_core::{CommitId, Diagnostics, Document, RelPath, Revision, Source};
use git2::Oid;
use serde::Serialize;

use crate::Fetched;
use crate::failure::Failure;
use crate::git::Refs;

const VERSION: u32 = 1;

/// The commit of each source. With it a branch stays where it was, and a run from a warm cache
/// makes no request. It holds no time, so it changes only when a commit does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Lock {
    version: u32,
    sources: BTreeMap<String, Pin>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Pin {
    pub commit: CommitId,
    /// For a browser's address: the part that turned out to be the path.
    #[serde(skip_serializing_if = "RelPath::is_root")]
    pub path: RelPath,
}

impl Default for Lock {
    fn default() -> Self {
        Self { version: VERSION, sources: BTreeMap::new() }
    }
}

impl Lock {
    /// Reads a lock.
    pub fn parse(document: &Document) -> Result<Self, Diagnostics> {
        let (sources, problems) = document.read(|reader, at| {
            let mut fields = reader.fields(&at)?;
            let version = fields.require(reader, "version")?;
            if reader.positive(&version)? != VERSION {
                reader.invalid(
                    &version.pointer,
                    "the lock is from a newer AstraBox",
                    "upgrade AstraBox",
                );
                return None;
            }
            let sources = reader.each_entry(fields.take("sources"), |reader, key, at| {
                Some((key.to_owned(), Pin::read(reader, at)?))
            });
            fields.deny_unknown(reader);
            Some(sources)
        })?;
        problems
            .finish(Self { sources: sources.unwrap_or_default(), ..Self::default() })
            .map(|(lock, _)| lock)
    }

    /// The lock as the text of its file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// The commit that a source stood at.
    pub fn commit(&self, source: &Source) -> Option<&CommitId> {
        self.sources.get(&source.key()).map(|pin| &pin.commit)
    }

    /// The sources that another lock has and this one lacks, or has at another commit.
    pub fn lacks<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differs = |(key, pin): &(&String, &Pin)| self.sources.get(*key) != Some(pin);
        other.sources.iter().filter(differs).map(|(key, _)| key.as_str())
    }

    /// This lock with the sources of a newer one added.
    pub fn with(mut self, newer: &Self) -> Self {
        self.sources.extend(newer.sources.clone());
        self
    }

    /// This lock without the sources that another has.
    pub fn without(mut self, other: &Self) -> Self {
        self.sources.retain(|key, _| !other.sources.contains_key(key));
        self
    }

    /// A lock of one source.
    pub(crate) fn of(source: &Source, pin: Pin) -> Self {
        Self { sources: BTreeMap::from([(source.key(), pin)]), ..Self::default() }
    }

    /// Records where something was fetched from.
    pub fn record(&mut self, fetched: &Fetched) {
        self.sources.extend(fetched.pin.clone().map(|pin| (fetched.request.source.key(), pin)));
    }

    /// The commit that is known without asking. A lock never overrules a pinned source.
    pub(crate) fn pin(&self, source: &Source) -> Option<Pin> {
        match &source.revision {
            Revision::Commit(commit) => Some(Pin { commit: commit.clone(), path: RelPath::ROOT }),
            // Another path of the same branch stays at the same commit.
            _ => self.sources.get(&source.key()).cloned().or_else(|| {
                let branch = Source { path: RelPath::ROOT, ..source.clone() }.key();
                let others = self
                    .sources
                    .range(branch.clone()..)
                    .take_while(|(key, _)| key.starts_with(&branch));
                others
                    .filter(|(key, _)| key.split('#').next() == Some(&branch))
                    .map(|(_, pin)| pin.clone())
                    .next()
            }),
        }
    }
}

impl Pin {
    fn read(reader: &mut Reader, at: &At<'_>) -> Option<Self> {
        let mut fields = reader.fields(at)?;
        let commit = fields.require(reader, "commit").and_then(|at| reader.parse(&at));
        let path = fields.take("path").and_then(|at| reader.parse(&at)).unwrap_or_default();
        fields.deny_unknown(reader);
        Some(Self { commit: commit?, path })
    }

    /// Where a branch or a tag stands, given the commit of each full name.
    pub(crate) fn resolve(
        revision: &Revision,
        commit: &dyn Fn(&str) -> Option<Oid>,
    ) -> Result<Self, Failure> {
        let found = Refs::candidates(revision).into_iter().find_map(|(name, path)| {
            Some(Self {
                commit: commit(&name)?.to_string().parse().ok()?,
                path: path.parse().ok()?,
            })
        });
        found.ok_or_else(|| match revision {
            Revision::Default => {
                Failure::lasting("the repository has no default branch", "name a branch after `@`")
            }
            _ => Failure::lasting(
                "the repository has no such branch or tag",
                "check its name; a commit id needs all 40 digits",
            ),
        })
    }
}
