//! Hides the references in a value, so that only what was typed out is judged.

use super::shapes;
use super::values::looks_random;
use crate::text::{closing_braces, is_variable_name};

/// Stands for each byte of a reference.
pub(super) const REFERENCE: char = '\u{1}';
/// Stands for each byte around the default in `${NAME:-default}`. The default is typed text.
pub(super) const WRAPPER: char = '\u{2}';

/// No real reference to a variable is longer than this.
const LONGEST_VARIABLE: usize = 512;

/// Whether `{{public:TEXT}}` is taken at its word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublicMarks {
    Believed,
    /// In raw text a mark may be unclosed, and would then vouch for all that follows it.
    Doubted,
}

/// The text with its references replaced by filler of the same length, so that offsets still hold.
///
/// Other programs' spellings, such as `$NAME` and `${input:name}`, count too: they are no
/// credentials, whether or not they work.
pub(super) fn blank_out(text: &str, marks: PublicMarks) -> String {
    let mut typed = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(['$', '{']) {
        let follows_word = rest[..start].ends_with(|c: char| c.is_ascii_alphanumeric());
        typed.push_str(&rest[..start]);
        rest = &rest[start..];
        let Some(length) = reference_length(rest, follows_word, marks) else {
            typed.push_str(&rest[..1]);
            rest = &rest[1..];
            continue;
        };
        let (reference, after) = rest.split_at(length);
        match reference.strip_prefix("${").and_then(|inside| inside.split_once(":-")) {
            Some((name, default)) => {
                typed.extend(std::iter::repeat_n(WRAPPER, "${:-".len() + name.len()));
                typed.push_str(&default[..default.len() - "}".len()]);
                typed.push(WRAPPER);
            }
            None => typed.extend(std::iter::repeat_n(REFERENCE, length)),
        }
        rest = after;
    }
    typed + rest
}

/// The length of the reference that the text starts with.
fn reference_length(text: &str, follows_word: bool, marks: PublicMarks) -> Option<usize> {
    let near = &text[..text.floor_char_boundary(LONGEST_VARIABLE)];
    if let Some(inside) = near.strip_prefix("{{").map(str::trim_start) {
        if inside.starts_with("public:") && marks == PublicMarks::Believed {
            // An unclosed mark is refused where it is parsed. Here it runs to the end.
            let end = closing_braces(&text["{{".len()..]);
            return Some(end.map_or(text.len(), |end| end + "{{}}".len()));
        }
        let (name, _) = inside.split_once("}}")?;
        let is_reference = is_name(name) && (name.starts_with("secret:") || !looks_random(name));
        return is_reference.then(|| near.len() - inside.len() + name.len() + "}}".len());
    }
    if near.starts_with("${") || near.starts_with("{env:") || near.starts_with("{file:") {
        let (reference, _) = near.split_once('}')?;
        let inside = &reference[reference.find('{')? + 1..];
        let name = match inside.split_once(":-") {
            Some((name, _)) if near.starts_with('$') => name,
            _ => inside,
        };
        let is_reference = is_name(name) && (is_variable_name(name) || !looks_random(name));
        return is_reference.then_some(reference.len() + "}".len());
    }
    // `$NAME` is a variable, but `pa$WORD` and `$ecret1` are passwords.
    let rest = near.strip_prefix('$')?;
    let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    let is_variable = name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(|c: char| c.is_ascii_lowercase());
    (is_variable && !follows_word).then_some("$".len() + name.len())
}

/// Whether what stands between braces could name something. A well-known token doesn't.
fn is_name(text: &str) -> bool {
    !text.contains(['{', '"', '\n']) && shapes::find(text).is_empty()
}
