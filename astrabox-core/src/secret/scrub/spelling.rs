//! Compares a value with a text in which any of its characters may be escaped.
//!
//! Encoders disagree on which characters to escape, so each is tried in every spelling.

use std::borrow::Cow;
use std::sync::LazyLock;

/// The bytes that an escape starts with.
pub(super) const ESCAPE_STARTS: &[u8] = b"%\\&+";
/// What may stand between two characters of a text that is wrapped into lines.
pub(super) const LINE_ENDS: [&[u8]; 4] = [b"\n", b"\r\n", br"\n", br"\r\n"];

/// How far a text agrees with a value.
pub(super) struct Comparison {
    /// The length in the text of the whole value, if the text starts with it.
    pub whole: Option<usize>,
    /// The length of the text that agrees with a start of the value.
    pub agreed: usize,
    /// How many bytes of the value are left after that start.
    pub missing: usize,
    /// Whether the text ended while it still agreed, so that more of it could change the result.
    pub is_cut_short: bool,
}

/// The text may be wrapped into lines, as base64 often is.
pub(super) fn compare(value: &str, text: &[u8]) -> Comparison {
    let mut comparison = compare_line(value, text);
    while comparison.whole.is_none() && comparison.agreed > 0 {
        let rest = &text[comparison.agreed..];
        let Some(line_end) = LINE_ENDS.iter().find(|line_end| rest.starts_with(line_end)) else {
            comparison.is_cut_short |= LINE_ENDS.iter().any(|line_end| line_end.starts_with(rest));
            break;
        };
        let start = comparison.agreed + line_end.len();
        let next = compare_line(&value[value.len() - comparison.missing..], &text[start..]);
        comparison.is_cut_short |= next.is_cut_short;
        if next.agreed == 0 {
            break;
        }
        comparison.whole = next.whole.map(|length| start + length);
        comparison.agreed = start + next.agreed;
        comparison.missing = next.missing;
    }
    comparison
}

fn compare_line(value: &str, text: &[u8]) -> Comparison {
    // Up to the first possible escape there is one way to read the text.
    let plain = value
        .bytes()
        .zip(text)
        .take_while(|(byte, other)| byte == *other && !ESCAPE_STARTS.contains(other))
        .count();
    let agreed = value.floor_char_boundary(plain);
    let missing = value.len() - agreed;
    if missing > 0 && text.get(plain).is_none_or(|byte| ESCAPE_STARTS.contains(byte)) {
        return compare_escaped(&value[agreed..], text, agreed);
    }
    Comparison { whole: (missing == 0).then_some(agreed), agreed, missing, is_cut_short: false }
}

/// Follows every reading at once: in `%25`, the value's `%` may be one byte of the text or three.
fn compare_escaped(value: &str, text: &[u8], start: usize) -> Comparison {
    /// Only a value with a long run of backslashes has more readings than a few.
    const MOST_READINGS: usize = 8;

    let mut comparison =
        Comparison { whole: None, agreed: start, missing: value.len(), is_cut_short: false };
    let mut ends = vec![start];
    let mut next_ends = Vec::new();
    for c in value.chars() {
        for &at in &ends {
            let rest = &text[at..];
            let mut try_spelling = |spelling: &[u8], equal: fn(&[u8], &[u8]) -> bool| {
                let length = spelling.len().min(rest.len());
                if equal(&spelling[..length], &rest[..length]) {
                    comparison.is_cut_short |= length < spelling.len();
                    next_ends.extend((length == spelling.len()).then_some(at + length));
                }
            };
            try_spelling(c.encode_utf8(&mut [0; 4]).as_bytes(), <[u8]>::eq);
            if rest.first().is_some_and(|byte| ESCAPE_STARTS.contains(byte)) {
                for escape in escapes(c).iter() {
                    try_spelling(escape.as_bytes(), <[u8]>::eq_ignore_ascii_case);
                }
            }
        }
        next_ends.sort_unstable();
        next_ends.dedup();
        let Some(&furthest) = next_ends.last() else { return comparison };
        comparison.agreed = furthest;
        comparison.missing -= c.len_utf8();
        if next_ends.len() > MOST_READINGS {
            // Taking too much out is the safe side.
            comparison.whole = Some(furthest);
            return comparison;
        }
        std::mem::swap(&mut ends, &mut next_ends);
        next_ends.clear();
    }
    comparison.whole = Some(comparison.agreed);
    comparison
}

pub(super) fn escapes(c: char) -> Cow<'static, [String]> {
    static ASCII: LazyLock<Vec<Vec<String>>> =
        LazyLock::new(|| ('\0'..='\x7f').map(list_escapes).collect());
    ASCII.get(c as usize).map_or_else(|| list_escapes(c).into(), |known| known.as_slice().into())
}

/// Every spelling of a character other than itself. Their letter case doesn't matter.
fn list_escapes(c: char) -> Vec<String> {
    let percent: String =
        c.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02x}")).collect();
    let mut json: Vec<String> =
        vec![c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()];
    match c {
        '"' | '\\' | '/' | '\'' => json.push(format!("\\{c}")),
        '\n' | '\r' | '\t' => json.push(c.escape_default().to_string()),
        _ => {}
    }

    let mut escapes = vec![percent.replace('%', "%25"), percent];
    for once in json {
        let escape_again = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
        let twice = escape_again(&once);
        let in_html = once.replace('"', "&quot;");
        escapes.extend([escape_again(&twice), twice.replace('/', "\\/"), twice, in_html, once]);
    }
    if !c.is_alphanumeric() {
        escapes.extend([format!("&#{};", u32::from(c)), format!("&#x{:x};", u32::from(c))]);
    }
    let named = match c {
        ' ' => Some("+"),
        '&' => Some("&amp;"),
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '"' => Some("&quot;"),
        '\'' => Some("&apos;"),
        _ => None,
    };
    escapes.extend(named.map(str::to_owned));
    escapes.dedup();
    escapes
}
