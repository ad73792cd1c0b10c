//! The text of an Agent, a profile or a vault, and the way back from a problem to its line.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde_json::Value;

use crate::reader::{At, Reader};
use crate::syntax::{self, Format, Lines, Node, Style, SyntaxError};
use crate::{Code, Diagnostic, Diagnostics, Pointer, limits};

/// A JSON or YAML text. Making one can't fail: a syntax error is reported when it is read.
///
/// JSON may have comments, trailing commas and a byte-order mark.
#[derive(Clone)]
pub struct Document {
    name: Option<String>,
    text: Arc<[u8]>,
    root: Result<Arc<Node>, SyntaxError>,
}

impl Document {
    /// A JSON document.
    pub fn json(text: impl AsRef<[u8]>) -> Self {
        Self::parse(Format::Json, text.as_ref())
    }

    /// A YAML document.
    pub fn yaml(text: impl AsRef<[u8]>) -> Self {
        Self::parse(Format::Yaml, text.as_ref())
    }

    /// A document from a value that is already parsed.
    pub fn from_value(value: &Value) -> Self {
        Self::json(format!("{value:#}"))
    }

    /// Reads a file: YAML if its name ends in `.yaml` or `.yml`, else JSON.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path)?;
        let mut file = io::Read::take(file, limits::DOCUMENT_BYTES as u64 + 1);
        io::Read::read_to_end(&mut file, &mut bytes)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let yaml = extension == "yaml" || extension == "yml";
        let document = if yaml { Self::yaml(bytes) } else { Self::json(bytes) };
        Ok(document.named(path.to_string_lossy()))
    }

    /// Gives the file name that diagnostics show.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    fn parse(format: Format, bytes: &[u8]) -> Self {
        if bytes.len() > limits::DOCUMENT_BYTES {
            let message = format!("it is larger than {} MiB", limits::DOCUMENT_BYTES >> 20);
            return Self { name: None, text: [].into(), root: Err(SyntaxError::limit(message, 0)) };
        }
        let text = syntax::decode(bytes).map(|(text, _)| text);
        let root = text.clone().and_then(|text| {
            format.parse(text)?.map(Arc::new).ok_or_else(|| SyntaxError::new("it is empty", 0))
        });
        Self { name: None, text: text.map_or(bytes, str::as_bytes).into(), root }
    }

    /// The document as a plain value. Of a repeated key, the last counts.
    pub fn to_value(&self) -> Result<Value, Diagnostic> {
        self.root().map(Node::to_value)
    }

    /// Reads the document with `read`, which reports every problem to the [`Reader`]. Fails only
    /// on a syntax error.
    pub fn read<T>(
        &self,
        read: impl FnOnce(&mut Reader, At<'_>) -> T,
    ) -> Result<(T, Diagnostics), Diagnostic> {
        let mut reader = Reader::default();
        let value = read(&mut reader, At::root(self.root()?));
        Ok((value, self.locate(reader.finish())))
    }

    fn root(&self) -> Result<&Node, Diagnostic> {
        self.root.as_deref().map_err(|error| {
            let (code, help) = match error.too_large {
                true => (Code::LimitExceeded, "make the document smaller"),
                false => {
                    (Code::InvalidRequest, "correct the text at this place, and save it as UTF-8")
                }
            };
            let message = format!("the document can't be read: {}", error.message);
            let location =
                Lines::of(&self.text).locate(&self.text, error.offset, self.name.as_deref());
            Diagnostic::error(code, &Pointer::ROOT, message, help).with_location(location)
        })
    }

    /// Gives each diagnostic that points into this document its line and column.
    pub fn locate(&self, diagnostics: Diagnostics) -> Diagnostics {
        let Some(root) = self.root.as_deref().ok().filter(|_| !diagnostics.is_empty()) else {
            return diagnostics;
        };
        let lines = Lines::of(&self.text);
        let mut keys = HashMap::new();
        // Finding a column reads its line, and a document may be one line with a million faults.
        const LOCATED: usize = 1000;
        let located = diagnostics.into_iter().enumerate().map(|(index, diagnostic)| {
            if index >= LOCATED || diagnostic.location.is_some() || diagnostic.path.is_root() {
                return diagnostic;
            }
            let (mut node, mut offset) = (root, root.span.start);
            for step in diagnostic.path.steps() {
                let members: &HashMap<_, _> =
                    keys.entry(std::ptr::from_ref(node)).or_insert_with(|| {
                        node.members().iter().map(|member| (member.key.as_str(), member)).collect()
                    });
                let item = step.parse().ok().and_then(|index: usize| node.items().get(index));
                (node, offset) = match (members.get(step.as_str()), item) {
                    (Some(member), _) => (&member.value, member.at),
                    (None, Some(item)) => (item, item.span.start),
                    (None, None) => break,
                };
            }
            diagnostic.with_location(lines.locate(&self.text, offset, self.name.as_deref()))
        });
        located.collect()
    }

    /// The line that a diagnostic points at, with whatever may be a credential starred out.
    pub fn excerpt(&self, diagnostic: &Diagnostic) -> Option<String> {
        let location = diagnostic.location.as_ref().filter(|at| at.file == self.name)?;
        let lines = self.text.split_inclusive(|byte| *byte == b'\n');
        let start: usize = lines.clone().take(location.line - 1).map(<[u8]>::len).sum();
        let line =
            String::from_utf8_lossy(lines.clone().nth(location.line - 1).unwrap_or_default());
        let mut values = Vec::new();
        match &self.root {
            Ok(root) => passed_on(root, false, &mut values),
            // Nothing tells what a value is for, so only the first key shows.
            Err(_) => values.push(
                start + line.find(':').filter(|at| !line[*at..].starts_with("://")).unwrap_or(0)
                    ..usize::MAX,
            ),
        }
        values.sort_by_key(|value| value.start);
        values.retain(|value| value.end > start && value.start < start + line.len());
        let hidden = |at: usize| {
            values
                .get(values.partition_point(|value| value.end <= at))
                .is_some_and(|value| value.contains(&at))
        };
        let shown = mask(line.trim_end())
            .chars()
            .zip(line.char_indices())
            .map(|(c, (at, _))| if hidden(start + at) { star(c) } else { c })
            .collect();
        Some(shown)
    }
}

/// Shows only the name: a document that was refused may hold a credential.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The places of the values that servers are given, any of which may be a credential.
fn passed_on(node: &Node, inside: bool, found: &mut Vec<std::ops::Range<usize>>) {
    found.extend(
        (inside && node.style().is_none_or(|style| style == Style::Alias))
            .then(|| node.span.clone()),
    );
    if node.style() != Some(Style::Alias) {
        node.items().iter().for_each(|item| passed_on(item, inside, found));
        for member in node.members() {
            passed_on(
                &member.value,
                inside || ["env", "headers", "args"].contains(&member.key.as_str()),
                found,
            );
        }
    }
}

fn star(c: char) -> char {
    if c.is_whitespace() || "\"':,{}[]".contains(c) { c } else { '*' }
}

/// Stars out a line from its first sign of a credential on. It works on the text, so that it
/// serves for lines that don't parse, and keeps every column in place.
fn mask(line: &str) -> String {
    const SIGNS: [&str; 11] = [
        "authorization",
        "cookie",
        "bearer",
        "basic ",
        "token",
        "secret",
        "passw",
        "key",
        "value",
        "credential",
        "?",
    ];
    let lower = line.to_ascii_lowercase().replace("{{secret:", "{{......:");
    let word_end = |at: usize| {
        let rest = &lower[at..];
        at + rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())
    };
    let signs = SIGNS.iter().filter_map(|sign| Some(word_end(lower.find(sign)?)));
    // In `https://user:password@host` and `user:password@host:path`, but not in `host/path@ref`.
    let users = lower.match_indices('@').filter_map(|(at, _)| {
        let start = lower[..at].rfind(['"', '\'', ' ']).map_or(0, |before| before + 1);
        let start = lower[start..at].find("://").map_or(start, |scheme| start + scheme + 3);
        let user = &lower[start..at];
        let host = user.split('/').next().unwrap_or_default();
        let port = host.rsplit_once(':').map(|(_, port)| port.parse::<u16>().is_ok());
        (!user.is_empty() && (!user.contains('/') || port == Some(false))).then_some(start)
    });
    let from = signs.chain(users.take(1)).min().unwrap_or(line.len());
    line[..from].chars().chain(line[from..].chars().map(star)).collect()
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn an_excerpt_hides_credentials_and_nothing_before_them() {
        for (line, shown) in [
            (r#""Authorization": "Bearer abc""#, r#""Authorization": "****** ***""#),
            (r#""url": "https://me:pw@x.io""#, r#""url": "https://**:*******""#),
            (r#""url": "https://me:p/w@x.io""#, r#""url": "https://**:********""#),
            ("url: https://x.io/?k=abc", "url: https://x.io/******"),
            ("- https://x.io:8443/r.git@main#a", "- https://x.io:8443/r.git@main#a"),
            (r#""a": "{{secret:b}}""#, r#""a": "{{secret:b}}""#),
        ] {
            assert_eq!(mask(line), shown);
        }
    }
}
