//! Where in a home a program's files are.

use super::{Declaration, Directory, Entry};
use crate::files::RelPath;
use crate::format::Format;
use crate::format::edit::Selector;
use crate::format::excerpt::Patterns;
use crate::format::syntax::JsonDialect;
use crate::links::LinkStore;

/// Where the home and a program's own directory are. The default suits most embedders.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Layout {
    home_path: Option<String>,
    moved: Option<RelPath>,
    project: Option<String>,
    store: Option<LinkStore>,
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

    /// Has the program trust the directory that it will be started in, as the sandbox sees it. The
    /// program then asks no question about it, and loads the servers and hooks that it holds.
    pub fn trusted_project(mut self, path: impl Into<String>) -> Self {
        self.project = Some(path.into());
        self
    }

    /// Keeps Skills and plugins in a store, and gives each home only links to them. The sandbox
    /// must then have the plan's [`mounts`](super::SandboxSetup::mounts).
    pub fn linked_to(mut self, store: LinkStore) -> Self {
        self.store = Some(store);
        self
    }

    /// The store, if Skills and plugins are links into one.
    pub fn store(&self) -> Option<&LinkStore> {
        self.store.as_ref()
    }

    pub(crate) fn for_program(&self, program: &Declaration) -> Self {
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

    pub(crate) fn sandbox_project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    pub(crate) fn sandbox_home(&self) -> Option<&str> {
        self.home_path.as_deref()
    }
}

/// A configuration file that holds entries of ours beside the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigFile {
    pub(crate) path: RelPath,
    /// Files that the program reads in its place, if they exist.
    pub(crate) preferred: Vec<RelPath>,
    /// `None` for Markdown, in which our entries are marked blocks.
    pub(crate) format: Option<Format>,
    /// For JSON, what the program accepts. It ignores a file that has anything more.
    pub(crate) dialect: JsonDialect,
    /// The text that a new file starts from.
    pub(crate) seed: &'static str,
    /// For a JSON file that may be large: all that is ever read or written of it.
    pub(crate) excerpt: Option<Patterns>,
    locking: Locking,
}

/// How a program keeps others from a file while it saves it.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Locking {
    None,
    DirectoryBeside,
    File(RelPath),
}

/// A lock of a program's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProgramLock {
    /// Held by whoever has made this directory.
    Directory(RelPath),
    /// Held with `flock` on this file.
    File(RelPath),
}

impl ConfigFile {
    /// The file at a path, which is created if need be.
    pub fn new(format: Format, path: RelPath) -> Self {
        Self::of(Some(format), path)
    }

    /// A Markdown file, for [`Draft::block`](super::Draft::block).
    pub fn markdown(path: RelPath) -> Self {
        Self::of(None, path)
    }

    fn of(format: Option<Format>, path: RelPath) -> Self {
        Self {
            path,
            preferred: Vec::new(),
            format,
            dialect: JsonDialect::Lenient,
            seed: "",
            excerpt: None,
            locking: Locking::None,
        }
    }

    /// Names a file that is edited instead if it exists.
    pub fn unless_there_is(mut self, path: RelPath) -> Self {
        self.preferred.push(path);
        self
    }

    /// Says that the program ignores this JSON file if it holds a comment or a trailing comma.
    pub fn strict(self) -> Self {
        Self { dialect: JsonDialect::Strict, ..self }
    }

    /// Like [`strict`](Self::strict), for a program that does take comments.
    pub fn strict_but_for_comments(self) -> Self {
        Self { dialect: JsonDialect::WithComments, ..self }
    }

    /// Gives the text that a new file starts from. The file is deleted once only that is left.
    pub fn seeded(self, seed: &'static str) -> Self {
        Self { seed, ..self }
    }

    /// Says that this JSON file may be large, and that only these members of it are ever looked at.
    pub(crate) fn large_but_for(self, members: Patterns) -> Self {
        Self { excerpt: Some(members), ..self }
    }

    /// One of the candidates alone, which is read and written like the file.
    pub(super) fn only_at(&self, candidate: &RelPath) -> Self {
        Self { path: candidate.clone(), preferred: Vec::new(), ..self.clone() }
    }

    /// Says that the program saves this file only while it has made a directory of the file's name
    /// plus `.lock`, as Node's `proper-lockfile` does. We then do the same.
    pub fn locked_by_directory(self) -> Self {
        Self { locking: Locking::DirectoryBeside, ..self }
    }

    /// Says that the program saves this file only while it holds `flock` on another. We then do the
    /// same, if that one exists.
    pub fn locked_by_file(self, path: RelPath) -> Self {
        Self { locking: Locking::File(path), ..self }
    }

    /// The lock for one of the file's candidates.
    pub(crate) fn lock_for(&self, candidate: &RelPath) -> Option<ProgramLock> {
        match &self.locking {
            Locking::None => None,
            Locking::DirectoryBeside => {
                format!("{candidate}.lock").parse().ok().map(ProgramLock::Directory)
            }
            Locking::File(path) => Some(ProgramLock::File(path.clone())),
        }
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
#[non_exhaustive]
pub enum Place {
    /// Everything under some keys of a file. See [`ConfigFile::place`].
    Keys(ConfigFile, Vec<String>),
    /// The files and directories directly in a directory.
    Inside(RelPath),
}

impl Place {
    /// The directory, or each file that may hold the keys.
    pub(crate) fn paths(&self) -> Vec<&RelPath> {
        match self {
            Self::Keys(file, _) => file.candidates().collect(),
            Self::Inside(directory) => vec![directory],
        }
    }

    /// Whether an entry of a plan lies in this place.
    pub(crate) fn holds(&self, entry: &Entry) -> bool {
        let (path, selector) = match entry {
            Entry::Value(file, selector, _) => (&file.path, Some(selector)),
            Entry::Tree(path, _) => (path, None),
        };
        self.paths().into_iter().any(|own_path| self.holds_at(own_path, path, selector))
    }

    /// Whether this place, if it is at `own_path`, holds the value or the tree at `path`.
    pub(crate) fn holds_at(
        &self,
        own_path: &RelPath,
        path: &RelPath,
        selector: Option<&Selector>,
    ) -> bool {
        match (self, selector) {
            (Self::Keys(_, keys), Some(selector)) => {
                path == own_path && selector.path.starts_with(keys)
            }
            (Self::Inside(_), None) => !path.is_root() && path.parent() == *own_path,
            _ => false,
        }
    }
}
