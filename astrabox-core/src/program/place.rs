//! Where in a home a program's files are.

use super::{Declaration, Directory};
use crate::{Format, RelPath};

/// Where the home and a program's own directory are. The default suits most embedders.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Layout {
    home_path: Option<String>,
    moved: Option<RelPath>,
    #[serde(skip)]
    default_root: &'static str,
}

impl Layout {
    /// Says where the sandbox will see the home, such as `/home/agent`. Links in the home that
    /// start with this path are followed.
    pub fn home_path(mut self, path: impl AsRef<str>) -> Self {
        self.home_path = Some(path.as_ref().trim_end_matches('/').to_owned());
        self
    }

    /// Moves the program's own directory within the home, as `CLAUDE_CONFIG_DIR` or `CODEX_HOME`
    /// would. The plan names the variable to set. Needs [`home_path`](Self::home_path).
    pub fn program_directory(mut self, path: RelPath) -> Self {
        self.moved = Some(path);
        self
    }

    pub(crate) fn of(&self, program: &Declaration) -> Self {
        Self { default_root: program.root.default, ..self.clone() }
    }

    /// Whether the program's own directory is moved.
    pub fn is_moved(&self) -> bool {
        self.moved.is_some()
    }

    /// A path in the program's own directory.
    pub fn in_root(&self, path: &'static str) -> RelPath {
        let root = self.moved.clone().unwrap_or_else(|| RelPath::trusted(self.default_root));
        root.join(&RelPath::trusted(path))
    }

    /// A path in the home.
    pub fn in_home(&self, path: &'static str) -> RelPath {
        RelPath::trusted(path)
    }

    pub(crate) fn directory(&self, directory: Directory) -> RelPath {
        match directory {
            Directory::InRoot(path) => self.in_root(path),
            Directory::InHome(path) => self.in_home(path),
        }
    }

    pub(crate) fn sandbox_home(&self) -> Option<&str> {
        self.home_path.as_deref()
    }
}

/// A configuration file that holds entries of ours beside the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigFile {
    pub(crate) path: RelPath,
    pub(crate) preferred: Vec<RelPath>,
    pub(crate) format: Format,
    /// `Some` if the program refuses trailing commas, with whether it takes comments.
    pub(crate) strict: Option<bool>,
    pub(crate) seed: &'static str,
}

impl ConfigFile {
    /// The file at a path, which is created if need be.
    pub fn new(format: Format, path: RelPath) -> Self {
        Self { path, preferred: Vec::new(), format, strict: None, seed: "" }
    }

    /// Names a file that is edited instead if it exists.
    pub fn unless_there_is(mut self, path: RelPath) -> Self {
        self.preferred.push(path);
        self
    }

    /// Says that the program ignores this JSON file if it holds a comment or a trailing comma.
    pub fn strict(self) -> Self {
        Self { strict: Some(false), ..self }
    }

    /// Like [`strict`](Self::strict), for a program that does take comments.
    pub fn strict_but_for_comments(self) -> Self {
        Self { strict: Some(true), ..self }
    }

    /// Gives the text that a new file starts from. The file is deleted once only that is left.
    pub fn seeded(self, seed: &'static str) -> Self {
        Self { seed, ..self }
    }

    /// The place of everything under these keys.
    pub fn place(&self, path: &[&str]) -> Place {
        Place::Keys(self.clone(), path.iter().map(|&key| key.to_owned()).collect())
    }

    pub(crate) fn candidates(&self) -> impl Iterator<Item = &RelPath> {
        self.preferred.iter().chain([&self.path])
    }
}

/// A part of a home in which a program may own entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Everything under some keys of a file. See [`ConfigFile::place`].
    Keys(ConfigFile, Vec<String>),
    /// The files and directories directly in a directory.
    Inside(RelPath),
}
