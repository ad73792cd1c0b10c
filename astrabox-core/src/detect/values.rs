//! Whether a value could be a credential. Its references are blanked out already.

use std::ops::Range;

use super::names::Evidence;
use super::references::{REFERENCE, WRAPPER};

/// Words that come before the credential in an `Authorization` header.
const SCHEMES: &[&str] = &["bearer", "basic", "token", "apikey", "api-key", "key", "bot", "digest"];

/// Values that documentation gives where no credential is needed.
const NOT_CREDENTIALS: &[&str] = &[
    "disabled",
    "enabled",
    "required",
    "optional",
    "default",
    "unused",
    "not-needed",
    "not_needed",
    "ollama",
    "lm-studio",
    "placeholder",
    "redacted",
];

const KEY_FILES: &[&str] =
    &[".json", ".pem", ".key", ".p8", ".p12", ".pfx", ".txt", ".yaml", ".yml"];

/// Anything shorter is a switch, a number or a word, far more often than a credential.
const SHORTEST: usize = 6;

/// The part of a named value that is a credential, given what its name says.
pub(super) fn credential_in(value: &str, evidence: Evidence) -> Option<Range<usize>> {
    let start = scheme_length(value, evidence);
    let typed = value[start..].replace(WRAPPER, "");
    let typed = typed.trim();
    let is_credential = match evidence {
        Evidence::Authorization => has_typed_word(typed),
        Evidence::Cookie => typed
            .split(';')
            .any(|cookie| has_typed_word(cookie.split_once('=').map_or(cookie, |(_, rest)| rest))),
        _ if is_location(typed) || is_stand_in(typed) => false,
        // What is typed around a reference is usually a prefix or a user's name.
        _ if typed.contains(REFERENCE) => looks_random(typed),
        Evidence::Hint => looks_random(typed),
        Evidence::Token if typed.contains(char::is_whitespace) => looks_random(typed),
        Evidence::Token | Evidence::Password => typed.len() >= SHORTEST,
    };
    is_credential.then_some(start..value.len())
}

/// The length of the `Bearer ` or similar that the value starts with; 0 if there is none.
pub(super) fn scheme_length(value: &str, evidence: Evidence) -> usize {
    if evidence == Evidence::Authorization
        && let Some(reference) = value.find([REFERENCE, WRAPPER])
    {
        // Any short words before a reference are a scheme, as in `Token token={{secret:x}}`.
        let words = value[..reference].trim_end_matches([' ', '=']);
        if words.len() < reference && crate::text::is_word(words, "-_ ", 24) {
            return reference;
        }
    }
    match value.split_once(' ') {
        Some((word, rest)) if SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(word)) => {
            value.len() - rest.trim_start_matches(' ').len()
        }
        _ => 0,
    }
}

pub(super) fn has_typed_word(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

/// Whether the value says where a credential is kept: a path, a URL or a resource's name.
pub(super) fn is_location(value: &str) -> bool {
    let after_reference = value.trim_start_matches(REFERENCE);
    let is_path = ["/", "~/", "./", "../"].iter().any(|start| after_reference.starts_with(start))
        || value.get(1..3) == Some(":\\");
    // One key in 64 that is written in base64 starts with a slash.
    let is_base64 = value.len() >= 32
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        && looks_random(value);
    (is_path && !is_base64)
        || value.contains("://")
        || value.starts_with("arn:")
        || KEY_FILES.iter().any(|extension| value.ends_with(extension))
}

/// Whether the value is documentation's stand-in for a credential, or says that there is none.
fn is_stand_in(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let mut words = lower.split(|c: char| !c.is_ascii_alphanumeric());
    NOT_CREDENTIALS.contains(&lower.as_str())
        || (lower.starts_with('<') && lower.ends_with('>') && !looks_random(value))
        || (words.any(|word| word == "your") && !looks_random(value))
        || lower.chars().all(|c| "x*.-_".contains(c))
}

/// Whether some part of the text looks generated, and not written by a person.
pub(crate) fn looks_random(text: &str) -> bool {
    !random_words(text).is_empty()
}

/// The runs of letters and digits that look generated, and UUIDs.
pub(super) fn random_words(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_+".contains(c)) {
        let is_uuid = word.len() >= 36
            && word.split('-').map(str::len).collect::<Vec<_>>().ends_with(&[8, 4, 4, 4, 12]);
        if is_uuid || word.split(['-', '_', '+']).any(is_random_run) {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            found.push(start..start + word.len());
        }
    }
    found
}

fn is_random_run(run: &str) -> bool {
    if run.len() < 12 {
        return false;
    }
    let count = |class: fn(&u8) -> bool| run.bytes().filter(class).count();
    let digits = count(u8::is_ascii_digit);
    // In `camelCase`, few letters are capitals.
    let rarer_case = count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase));
    match digits {
        0 => run.len() >= 16 && rarer_case * 4 >= run.len(),
        1 => rarer_case * 5 >= run.len(),
        _ => digits < run.len(),
    }
}
