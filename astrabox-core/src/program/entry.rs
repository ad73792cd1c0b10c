//! What a program writes for one extension.

use std::fmt;

use serde_json::Value;

use super::ConfigFile;
use crate::diagnostic::Pointer;
use crate::files::{FileTree, RelPath};
use crate::format::edit::Selector;

/// The entries of one extension.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub subject: Subject,
    pub origin: Pointer,
    pub entries: Vec<Entry>,
    pub rivals: Vec<Rival>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Server(String),
    Skill(String),
    Plugin(String),
    Option(String),
    /// Ours to suggest and the user's to overrule, without a warning.
    Setting,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Value(ConfigFile, Selector, Value),
    /// A directory, or one file if the tree's only path is its root.
    Tree(RelPath, FileTree),
}

/// Where else the program would find the user's entry of the same name.
#[derive(Clone, Debug)]
pub(crate) enum Rival {
    Value(Box<ConfigFile>, Selector, Option<Value>),
    Path(RelPath),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(name) => write!(f, "server `{name}`"),
            Self::Skill(name) => write!(f, "Skill `{name}`"),
            Self::Plugin(name) => write!(f, "plugin `{name}`"),
            Self::Option(name) => write!(f, "option `{name}`"),
            Self::Setting => f.write_str("setting"),
        }
    }
}

impl Item {
    pub(crate) fn new(subject: Subject, origin: Pointer) -> Self {
        Self { subject, origin, entries: Vec::new(), rivals: Vec::new() }
    }
}
