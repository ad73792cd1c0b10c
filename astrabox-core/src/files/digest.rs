//! Digests, which say whether two contents are the same.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE;
use serde_json::Value;

use crate::diagnostic::Invalid;
use crate::text::text_type;

/// A BLAKE3 hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// The digest of some bytes.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).into())
    }

    /// The digest of several parts. No other way to cut the same bytes gives the same one.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        Self(hasher.finalize().into())
    }

    /// The digest of a value, whatever the order of its keys, and with `30.0` the same as `30`.
    pub fn of_value(value: &Value) -> Self {
        fn normalize_numbers(value: &mut Value) {
            match value {
                Value::Number(number) => *value = number.as_f64().into(),
                Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
                Value::Object(members) => members.values_mut().for_each(normalize_numbers),
                _ => {}
            }
        }
        let mut value = sorted(value);
        normalize_numbers(&mut value);
        Self::of(value.to_string())
    }
}

/// Passes bytes on to a writer, and keeps their digest and their count.
#[derive(Debug)]
pub struct DigestWriter<W> {
    to: W,
    hasher: blake3::Hasher,
}

impl<W: Write> DigestWriter<W> {
    /// A writer that has passed nothing on yet.
    pub fn new(to: W) -> Self {
        Self { to, hasher: blake3::Hasher::new() }
    }

    /// The digest of all that was written.
    pub fn digest(&self) -> Digest {
        Digest(self.hasher.finalize().into())
    }

    /// The writer that bytes are passed on to.
    pub fn get_ref(&self) -> &W {
        &self.to
    }

    /// How many bytes were written.
    pub fn size(&self) -> u64 {
        self.hasher.count()
    }
}

impl<W: Write> Write for DigestWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.to.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

/// The value with its keys in order, also where an embedder turns on serde_json's
/// `preserve_order`, so that the same inputs give the same bytes.
pub(crate) fn sorted(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        if text.len() != 64 || HEXLOWER_PERMISSIVE.decode_mut(text.as_bytes(), &mut bytes).is_err()
        {
            return Err(Invalid::new("this is not a digest", "write 64 hexadecimal digits"));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(HEXLOWER_PERMISSIVE.encode_mut_str(&self.0, &mut [0; 64]))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

text_type!(Digest, "A BLAKE3 hash in hexadecimal.");
