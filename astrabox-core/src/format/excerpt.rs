//! The few members of a large JSON file that matter, by their places in it.

use std::borrow::Cow;
use std::{fmt, io};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Paths of keys, in which `*` stands for any key.
pub(crate) type Patterns = &'static [&'static [&'static str]];

/// How to make a small JSON text from pieces of a large one. It holds none of the file's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excerpt(Vec<Piece>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Punctuation(char),
    /// A key or a value, by its offset and its length.
    OfFile(u64, u32),
}

impl Excerpt {
    /// The members at these paths. Below the root, one that holds nothing is left out too. `None`
    /// unless the text is strict JSON with an object wherever a path goes on.
    pub(crate) fn of(text: &str, patterns: Patterns) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut parser = serde_json::Deserializer::from_str(text);
        let root = Object { text, patterns, depth: 0, pieces: &mut pieces };
        root.deserialize(&mut parser).and_then(|_| parser.end()).ok()?;
        Some(Self(pieces))
    }

    /// How many bytes of the file it takes.
    pub(crate) fn size(&self) -> u64 {
        let size = |piece: &Piece| match *piece {
            Piece::Punctuation(_) => 0,
            Piece::OfFile(_, length) => u64::from(length),
        };
        self.0.iter().map(size).sum()
    }

    /// The small text, given a way to fill a buffer from an offset of the file.
    pub(crate) fn text(
        &self,
        read_at: impl Fn(&mut [u8], u64) -> io::Result<()>,
    ) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for piece in &self.0 {
            match *piece {
                Piece::Punctuation(mark) => text.extend(mark.encode_utf8(&mut [0; 4]).bytes()),
                Piece::OfFile(offset, length) => {
                    let start = text.len();
                    text.resize(start + length as usize, 0);
                    read_at(&mut text[start..], offset)?;
                }
            }
        }
        Ok(text)
    }
}

/// Adds what is wanted of one object to the pieces, and says whether there was any.
struct Object<'a> {
    text: &'a str,
    /// Those that lead into this object.
    patterns: &'a [&'static [&'static str]],
    depth: usize,
    pieces: &'a mut Vec<Piece>,
}

impl Object<'_> {
    fn piece(&self, raw: &RawValue) -> Piece {
        let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        Piece::OfFile(offset as u64, raw.get().len() as u32)
    }

    /// Adds a member's value, and says whether it is worth keeping. `patterns` lead to it.
    fn add_value<'de, A: MapAccess<'de>>(
        &mut self,
        members: &mut A,
        patterns: &[&'static [&'static str]],
    ) -> Result<bool, A::Error> {
        let depth = self.depth + 1;
        if patterns.iter().all(|pattern| pattern.len() > depth) {
            return members.next_value_seed(Object {
                text: self.text,
                patterns,
                depth,
                pieces: self.pieces,
            });
        }
        let value: &RawValue = members.next_value()?;
        self.pieces.push(self.piece(value));
        Ok(self.depth == 0 || !matches!(value.get(), "{}" | "[]"))
    }
}

impl<'de> DeserializeSeed<'de> for Object<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<bool, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<bool, A::Error> {
        self.pieces.push(Piece::Punctuation('{'));
        let mut has_any = false;
        let mut matching = Vec::new();
        while let Some(key) = members.next_key::<&RawValue>()? {
            let name = unquoted(key).map_err(A::Error::custom)?;
            matching.clear();
            matching.extend(
                self.patterns.iter().filter(|pattern| [&*name, "*"].contains(&pattern[self.depth])),
            );
            if matching.is_empty() {
                members.next_value::<IgnoredAny>()?;
                continue;
            }
            let start = self.pieces.len();
            self.pieces.extend(has_any.then_some(Piece::Punctuation(',')));
            self.pieces.extend([self.piece(key), Piece::Punctuation(':')]);
            if self.add_value(&mut members, &matching)? {
                has_any = true;
            } else {
                self.pieces.truncate(start);
            }
        }
        self.pieces.push(Piece::Punctuation('}'));
        Ok(has_any)
    }
}

fn unquoted(key: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    if key.get().contains('\\') {
        return serde_json::from_str(key.get()).map(Cow::Owned);
    }
    Ok(key.get().trim_matches('"').into())
}

/// Checks that an excerpt is JSON, and says of a wanted member what the whole text says.
#[cfg(fuzzing)]
pub fn fuzz_excerpt(text: &str) {
    let Some(excerpt) = Excerpt::of(text, &[&["a"], &["b", "*", "c"]]) else { return };
    let Ok(whole) = serde_json::from_str::<serde_json::Value>(text) else { return };
    let read_at = |buffer: &mut [u8], offset: u64| {
        buffer.copy_from_slice(&text.as_bytes()[offset as usize..][..buffer.len()]);
        Ok(())
    };
    let part: serde_json::Value = serde_json::from_slice(&excerpt.text(read_at).unwrap()).unwrap();
    assert_eq!(part.get("a"), whole.get("a"));
    for (key, member) in whole["b"].as_object().into_iter().flatten() {
        let value = &member["c"];
        let is_empty = *value == serde_json::json!({}) || *value == serde_json::json!([]);
        assert!(is_empty || part["b"][key]["c"] == *value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str) -> Option<String> {
        let read_at = |buffer: &mut [u8], offset: u64| {
            buffer.copy_from_slice(&text.as_bytes()[offset as usize..][..buffer.len()]);
            Ok(())
        };
        let excerpt = Excerpt::of(text, &[&["a"], &["all", "*", "b"]])?;
        String::from_utf8(excerpt.text(read_at).unwrap()).ok()
    }

    #[test]
    fn only_the_members_at_the_patterns_are_kept() {
        let text =
            r#"{"x": "\ud83d", "\u0061": {}, "all": {"1": {"b": []}, "2": {"c": 1, "b": [1]}}}"#;
        assert_eq!(excerpt(text).unwrap(), r#"{"\u0061":{},"all":{"2":{"b":[1]}}}"#);
        assert_eq!(excerpt(r#"{"all": {"1": {}}}"#).unwrap(), "{}");
    }

    #[test]
    fn a_key_that_is_repeated_stays_so() {
        assert_eq!(excerpt(r#"{"a": 1, "a": 2}"#).unwrap(), r#"{"a":1,"a":2}"#);
    }

    #[test]
    fn what_is_not_strict_json_of_that_shape_has_none() {
        for text in [r#"{"x": 1,}"#, "{} // note", "[]", r#"{"all": {"1": null}}"#] {
            assert_eq!(excerpt(text), None, "{text}");
        }
    }
}
