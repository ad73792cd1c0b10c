//! A user's own files, as a program's check of a home reads them.

use std::fmt;

use serde_json::{Map, Value};

use super::ConfigFile;
use crate::files::RelPath;
use crate::format::{Format, Frontmatter, syntax};
use crate::limits;
use crate::text::clip;

/// How the home writer lets a check see the home.
pub(crate) trait ReadHome {
    /// A file's bytes, or `None` if there is no such file.
    fn read(&self, path: &RelPath) -> Result<Option<Vec<u8>>, Unreadable>;

    /// What matters of one of a file's candidates, if it is large and has an excerpt.
    fn excerpt(&self, path: &RelPath, file: &ConfigFile) -> Option<Vec<u8>>;

    /// The paths below a directory whose names end in `suffix`. At depth 1 are its own entries.
    fn list(
        &self,
        directory: &RelPath,
        depth: usize,
        suffix: &str,
    ) -> Result<Vec<RelPath>, Unreadable>;

    /// The keys of a file whose values AstraBox has written.
    fn our_keys(&self, path: &RelPath) -> Vec<&[String]>;
}

/// A file or a directory that exists, and can't be read.
pub(crate) struct Unreadable(pub RelPath);

/// Reads the files of a home in the formats that programs have.
#[derive(Clone, Copy)]
pub(crate) struct UserFiles<'a>(pub &'a dyn ReadHome);

/// A file's settings, without ours. One that is absent, or that the program ignores, has none.
pub(crate) struct UserConfig {
    path: RelPath,
    /// `None` if it can't be read.
    root: Option<Value>,
}

/// A value in a [`UserConfig`]. It displays as its key and its file.
#[derive(Clone)]
pub(crate) struct Setting<'a> {
    file: &'a RelPath,
    key: String,
    pub value: &'a Value,
}

impl UserFiles<'_> {
    /// The one of a file's candidates that the program reads.
    pub(crate) fn config(self, file: &ConfigFile) -> UserConfig {
        for path in file.candidates() {
            let read =
                self.0.excerpt(path, file).map_or_else(|| self.0.read(path), |text| Ok(Some(text)));
            let mut root = match read {
                Ok(None) => continue,
                Ok(Some(bytes)) => parse(file, &bytes),
                Err(_) => None,
            };
            if let Some(root) = &mut root {
                for keys in self.0.our_keys(path) {
                    remove(root, keys);
                }
            }
            return UserConfig { path: path.clone(), root };
        }
        UserConfig { path: file.path.clone(), root: Some(Value::Null) }
    }

    pub(crate) fn json(self, path: RelPath) -> UserConfig {
        self.config(&ConfigFile::new(Format::Json, path))
    }

    /// The fields at the top of a Markdown file.
    pub(crate) fn frontmatter(self, path: RelPath) -> UserConfig {
        let root = self.0.read(&path).ok().and_then(|bytes| {
            let bytes = bytes.unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            // A program may read fields where we can't.
            let has_none = !text.trim_start_matches('\u{feff}').trim_start().starts_with("---");
            let fields = Frontmatter::parse(text.as_bytes()).ok().map(|front| front.to_value());
            fields.or(has_none.then_some(Value::Null))
        });
        UserConfig { path, root }
    }

    /// The variables that a `.env` file sets.
    pub(crate) fn dotenv(self, path: RelPath) -> UserConfig {
        let root = self.0.read(&path).ok().map(|bytes| {
            let bytes = bytes.unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let lines = text
                .trim_start_matches('\u{feff}')
                .split(['\r', '\n'])
                .take(limits::DOCUMENT_VALUES);
            Value::Object(lines.filter_map(assignment).collect::<Map<_, _>>())
        });
        UserConfig { path, root }
    }

    /// `None` if there is no such file, or it can't be read.
    pub(crate) fn text(self, path: &RelPath) -> Option<String> {
        Some(String::from_utf8_lossy(&self.0.read(path).ok()??).into_owned())
    }

    /// The paths in a directory whose names end in `suffix`.
    pub(crate) fn list(
        self,
        directory: &RelPath,
        depth: usize,
        suffix: &str,
    ) -> Result<Vec<RelPath>, Unreadable> {
        self.0.list(directory, depth, suffix)
    }
}

/// Of a file that may be large, only the keys that its excerpt names at their depth are kept.
fn parse(file: &ConfigFile, bytes: &[u8]) -> Option<Value> {
    let wanted = |key: &str, depth: usize| {
        let names =
            |pattern: &&[&str]| pattern.get(depth).is_some_and(|own| [key, "*"].contains(own));
        file.excerpt.is_none_or(|patterns| patterns.iter().any(names))
    };
    let (text, _) = syntax::decode(bytes).ok()?;
    let root = match file.format? {
        Format::Json => syntax::parse_json_members(text, &wanted, limits::DOCUMENT_VALUES),
        format => format.parse(text),
    };
    let root = root.ok()?;
    if file.dialect.first_violation(text).is_some() {
        return Some(Value::Null);
    }
    Some(root.map_or(Value::Null, |root| root.to_value()))
}

fn remove(root: &mut Value, keys: &[String]) {
    let Some((last, above)) = keys.split_last() else { return };
    let holder = above.iter().try_fold(root, |value, key| value.get_mut(key));
    if let Some(Value::Object(members)) = holder {
        members.remove(last);
    }
}

/// `NAME=value` or `export NAME="value"`.
fn assignment(line: &str) -> Option<(String, Value)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim().trim_start_matches("export ").trim().trim_matches('\'');
    let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
    Some((name.to_owned(), value.into()))
}

impl UserConfig {
    /// Why nothing is known of its settings, if so.
    pub(crate) fn unreadable(&self) -> Option<Unreadable> {
        self.root.is_none().then(|| Unreadable(self.path.clone()))
    }

    pub(crate) fn root(&self) -> Setting<'_> {
        let value = self.root.as_ref().unwrap_or(&Value::Null);
        Setting { file: &self.path, key: String::new(), value }
    }

    /// The value at some keys, which is `null` if there is none.
    pub(crate) fn at(&self, keys: &[&str]) -> Setting<'_> {
        keys.iter().fold(self.root(), |setting, key| setting.get(key))
    }
}

impl<'a> Setting<'a> {
    /// A member of an object, which is `null` if there is none.
    pub(crate) fn get(&self, key: &str) -> Self {
        const LONGEST_SHOWN: usize = 80;
        let shown = clip(key, LONGEST_SHOWN);
        let whole =
            if self.key.is_empty() { shown.into_owned() } else { format!("{}.{shown}", self.key) };
        Self { file: self.file, key: whole, value: self.value.get(key).unwrap_or(&Value::Null) }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.value.get(key).is_some()
    }

    /// An object's members.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let keys = self.value.as_object().into_iter().flat_map(Map::keys);
        keys.map(|key| (key.as_str(), self.get(key)))
    }

    /// A list's elements.
    pub(crate) fn items(&self) -> impl Iterator<Item = Self> {
        self.value.as_array().into_iter().flatten().map(|value| Self { value, ..self.clone() })
    }

    /// A list's strings, or the value itself if it is one.
    pub(crate) fn texts(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        let items = self.value.as_array().into_iter().flatten();
        items.chain([self.value]).filter_map(Value::as_str)
    }

    pub(crate) fn lists(&self, text: &str) -> bool {
        self.texts().any(|listed| listed == text)
    }

    /// The string, or an empty one for any other value.
    pub(crate) fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub(crate) fn is_false(&self) -> bool {
        *self.value == false
    }

    /// Whether it is a variable's value that switches something on.
    pub(crate) fn is_switched_on(&self) -> bool {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_lowercase);
        ["1", "true", "yes", "on"].contains(&text.trim())
    }
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(f, "~/{}", self.file),
            key => write!(f, "`{key}` in ~/{}", self.file),
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "~/{}, which can't be read,", self.0)
    }
}

/// Whether a pattern with `*` and `?` matches all of a text.
pub(crate) fn wildcard_matches(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(text)
}
