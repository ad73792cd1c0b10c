//! Paths that can't leave the directory they are joined to.

use std::borrow::Borrow;
use std::path::Path;
use std::str::FromStr;

use crate::diagnostic::Invalid;
use crate::limits::{PATH_BYTES, PATH_DEPTH};
use crate::text::string_type;

/// A relative path of plain names: no `..`, no `.git`, no control character. The default is the
/// directory itself.
///
/// Parsing drops `./` and slashes that are leading, trailing or doubled.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(String);

impl RelPath {
    /// The directory itself.
    pub const ROOT: Self = Self(String::new());

    /// A path that this crate spells out, or builds from names that are already checked.
    pub(crate) fn trusted(path: impl Into<String>) -> Self {
        let path = path.into();
        debug_assert_eq!(path.parse::<Self>().map(|parsed| parsed.0), Ok(path.clone()));
        Self(path)
    }

    /// Whether this is the directory itself.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// This path, then the other.
    pub fn join(&self, other: &Self) -> Self {
        match (self.is_root(), other.is_root()) {
            (true, _) => other.clone(),
            (_, true) => self.clone(),
            _ => Self([self.as_str(), other.as_str()].join("/")),
        }
    }

    /// This path, then one name that comes from outside.
    pub fn child(&self, name: &str) -> Result<Self, Invalid> {
        check_name(name)?;
        let child = self.join(&Self(name.to_owned()));
        child.check_size()?;
        Ok(child)
    }

    /// The names, outermost first.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty())
    }

    /// The last name; empty for the directory itself.
    pub fn name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    /// The path without its last name.
    pub fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned())
    }

    /// The directories above this path, outermost first and without the root.
    pub fn ancestors(&self) -> impl DoubleEndedIterator<Item = Self> {
        self.0.match_indices('/').map(|(at, _)| Self(self.0[..at].to_owned()))
    }

    /// What follows `base`, if this path is `base` or lies in it.
    pub fn strip(&self, base: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(&base.0)?;
        let rest = if base.is_root() || rest.is_empty() { rest } else { rest.strip_prefix('/')? };
        Some(Self(rest.to_owned()))
    }

    fn check_size(&self) -> Result<(), Invalid> {
        let slashes = self.0.bytes().filter(|byte| *byte == b'/').count();
        if self.0.len() > PATH_BYTES || slashes >= PATH_DEPTH {
            let message = format!("a path has more than {PATH_DEPTH} levels or {PATH_BYTES} bytes");
            return Err(Invalid::new(message, "shorten it"));
        }
        Ok(())
    }
}

/// Whether a name is of the usual kind, which passes [`check_name`] at a glance.
fn is_usual(name: &[u8]) -> bool {
    let is_visible = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'/';
    matches!(name, [first, ..] if *first != b'.')
        && name.len() <= 255
        && name.iter().all(is_visible)
}

fn check_name(name: &str) -> Result<(), Invalid> {
    if is_usual(name.as_bytes()) {
        return Ok(());
    }
    // A carriage return is allowed because macOS names a folder's icon `Icon\r`.
    let is_banned = |c: char| c == '/' || (c.is_control() && c != '\r');
    let is_plain = !matches!(name, "" | "." | "..") && !name.contains(is_banned);
    if !is_plain || name.len() > 255 || is_git_directory(name) {
        let help =
            "use names of up to 255 bytes, other than `..` and `.git`, with no control character";
        return Err(Invalid::new(format!("a path can't hold the name `{name}`"), help));
    }
    Ok(())
}

/// Whether any file system would take this name for `.git`.
fn is_git_directory(name: &str) -> bool {
    let significant = name.chars().filter(|c| !is_ignored_by_macos(*c));
    significant.map(|c| c.to_ascii_lowercase()).eq(".git".chars())
}

/// HFS+ ignores these characters in a name, so that `.g\u{200c}it` is `.git` there.
fn is_ignored_by_macos(c: char) -> bool {
    matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}')
        || c == '\u{feff}'
}

impl FromStr for RelPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let path = if text.as_bytes().split(|byte| *byte == b'/').all(is_usual) {
            Self(text.to_owned())
        } else {
            let names = Vec::from_iter(text.split('/').filter(|name| !matches!(*name, "" | ".")));
            names.iter().try_for_each(|name| check_name(name))?;
            Self(names.join("/"))
        };
        path.check_size()?;
        Ok(path)
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        Path::new(if self.is_root() { "." } else { &self.0 })
    }
}

impl Borrow<str> for RelPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

string_type!(RelPath, "A relative path without `..`.");
