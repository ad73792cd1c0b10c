//! The files that differ between two trees.

use serde::Serialize;

use super::{Action, Callout, CalloutKind, TextChange};
use crate::files::{FileTree, RelPath};

/// The endings of prose, data and media. Any other file may be something that a hook runs.
#[rustfmt::skip]
const NO_CODE: &[&str] = &[
    "md", "mdc", "mdx", "txt", "rst", "json", "jsonl", "yaml", "yml", "toml", "xml", "xsd", "csv",
    "tsv", "html", "css", "svg", "png", "jpg", "jpeg", "gif", "webp", "ico", "pdf", "ttf", "woff",
    "woff2", "mp3", "mp4", "wav",
];

/// Files of data that say what a package manager installs or runs.
const PACKAGE_FILES: [&str; 5] =
    ["package.json", "package-lock.json", "pnpm-lock.yaml", "requirements.txt", "pyproject.toml"];

/// A file of a Skill or a plugin that is new, different or gone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FileChange {
    /// What happens to the file.
    pub action: Action,
    /// Its path in the Skill or the plugin.
    pub path: RelPath,
    #[serde(skip)]
    pub(crate) text: TextChange,
}

impl FileChange {
    /// In the order of their paths.
    pub(crate) fn between(old: &FileTree, new: &FileTree) -> Vec<Self> {
        let removed = old.iter().filter(|(path, _)| new.get(path.as_str()).is_none());
        let change = |(path, _): (&RelPath, _)| {
            let [old, new] = [old, new].map(|tree| tree.get(path.as_str()));
            let action = Action::between(old, new)?;
            let text = TextChange { old: old.cloned(), new: new.cloned() };
            Some(Self { action, path: path.clone(), text })
        };
        let mut changes: Vec<Self> = new.iter().chain(removed).filter_map(change).collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes
    }

    /// The scripts that are new or different among some files.
    pub(crate) fn scripts(files: &[Self]) -> impl Iterator<Item = Callout> {
        files.iter().filter(|file| file.is_script()).map(|file| Callout {
            action: file.action,
            kind: CalloutKind::Script,
            name: file.path.to_string(),
        })
    }

    pub(super) fn is_script(&self) -> bool {
        let name = self.path.name();
        let is_plain = match name.rsplit_once('.') {
            Some(("", ending)) => ending.starts_with("git") || ending == "keep",
            Some((_, ending)) => NO_CODE.contains(&ending.to_lowercase().as_str()),
            None => matches!(name, "LICENSE" | "NOTICE" | "README" | "CODEOWNERS"),
        };
        self.text.new.is_some() && (!is_plain || PACKAGE_FILES.contains(&name))
    }
}
