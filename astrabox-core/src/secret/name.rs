//! A secret's name, and the placeholder that stands for it in a sandbox.

use std::str::FromStr;

use crate::diagnostic::Invalid;
use crate::files::Digest;
use crate::text::{is_word, string_type};

/// The name of a secret in the vault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SecretName(String);

impl SecretName {
    /// What a home holds in the secret's place. It derives from the name alone and grants nothing.
    /// It needs no escaping in a URL, a header or any program's configuration.
    pub fn placeholder(&self) -> String {
        format!("astrabox-secret-{:.32}", Digest::of_parts(["placeholder", &self.0]))
    }
}

impl FromStr for SecretName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        is_word(text, "-_.", 128).then(|| Self(text.to_owned())).ok_or_else(|| {
            let help =
                "write `{{secret:NAME}}`, with letters, digits, `-`, `_` and `.` in the name";
            Invalid::new("this is not a secret's name", help)
        })
    }
}

string_type!(SecretName, "The name of a secret in the vault.");
