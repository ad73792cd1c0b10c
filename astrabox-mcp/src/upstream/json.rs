//! Finds the parts of a JSON text without parsing them.
//!
//! Servers send `NaN` and halves of surrogate pairs, for which a parser refuses the whole text.
//! Here such a value spoils only the part that it is in, and every number stays as it was written.

use std::borrow::Cow;

/// What kind of JSON-RPC message a text is. Each field is the text of its value.
#[derive(Default)]
pub(crate) struct Envelope<'a> {
    /// `None` if it is `null` too.
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn read(message: &'a str) -> Self {
        let mut envelope = Self::default();
        for (key, value) in members(message).filter(|(_, value)| *value != "null") {
            match &*key {
                "id" => envelope.id = Some(value),
                "method" => envelope.method = Some(value),
                "result" => envelope.result = Some(value),
                "error" => envelope.error = Some(value),
                _ => {}
            }
        }
        envelope
    }

    /// Whether it is a request or a notification of this method.
    pub(crate) fn is(&self, method: &str) -> bool {
        self.method.and_then(text).is_some_and(|own| own == method)
    }
}

/// The one message of a text, or each of its batch.
pub(crate) fn messages(json: &str) -> impl Iterator<Item = &str> {
    let json = json.trim_start_matches('\u{feff}').trim_ascii();
    elements(json).chain(json.starts_with('{').then_some(json))
}

/// The elements of an array. Anything else has none.
pub(crate) fn elements(array: &str) -> impl Iterator<Item = &str> {
    Parts::inside(array, '[')
}

/// The keys and values of an object. Anything else has none.
pub(crate) fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    Parts::inside(object, '{').filter_map(|member| {
        let (key, rest) = member.split_at_checked(end_of_string(member.as_bytes(), 0))?;
        Some((text(key)?, rest.trim_ascii_start().strip_prefix(':')?.trim_ascii_start()))
    })
}

/// The value of a key, unless that is `null`. Of a repeated key it is the last.
pub(crate) fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let (_, value) = members(object).filter(|(own, _)| own == key).last()?;
    (value != "null").then_some(value)
}

/// The value at the end of a path of keys.
pub(crate) fn at<'a>(object: &'a str, path: &[impl AsRef<str>]) -> Option<&'a str> {
    path.iter().try_fold(object, |object, key| member(object, key.as_ref()))
}

/// What a string says. `None` for any other value.
pub(crate) fn text(string: &str) -> Option<Cow<'_, str>> {
    let inside = string.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') {
        return serde_json::from_str::<String>(string).ok().map(Cow::Owned);
    }
    Some(inside.into())
}

/// The texts between the commas of one array or object.
struct Parts<'a> {
    rest: &'a str,
}

impl<'a> Parts<'a> {
    fn inside(json: &'a str, opening: char) -> Self {
        Self { rest: json.trim_ascii_start().strip_prefix(opening).unwrap_or_default() }
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (part, after) = self.rest.split_at_checked(end_of_part(self.rest.as_bytes()))?;
        self.rest = after.strip_prefix(',').unwrap_or_default();
        Some(part.trim_ascii()).filter(|part| !part.is_empty())
    }
}

/// Where the first comma or closing bracket is that belongs to no value inside.
fn end_of_part(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut at = 0;
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => {
                at = end_of_string(json, at);
                continue;
            }
            b',' | b']' | b'}' if depth == 0 => break,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

/// The index after the string that opens at `start`.
fn end_of_string(json: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_json_hides_no_other() {
        let message = r#"{"result": {"a": NaN, "b": "\ud83d \"},"}, "\u0069d" : 1.50 }"#;
        let envelope = Envelope::read(message);
        assert_eq!(envelope.id, Some("1.50"));
        assert_eq!(envelope.result, Some(r#"{"a": NaN, "b": "\ud83d \"},"}"#));
    }

    #[test]
    fn a_batch_gives_each_message_and_a_log_line_none() {
        assert_eq!(
            Vec::from_iter(messages(r#" [{"a": [1, 2]}, {}] "#)),
            [r#"{"a": [1, 2]}"#, "{}"]
        );
        assert_eq!(messages("listening on {port}").count(), 0);
    }

    #[test]
    fn a_text_that_is_cut_anywhere_gives_the_members_before_the_cut() {
        let message = r#"{"id":7,"é\\":["\é",{"]":"é"}],é:1}"#;
        for (cut, _) in message.char_indices() {
            let id = Envelope::read(&message[..cut]).id.filter(|id| !id.is_empty());
            assert_eq!(id, (cut >= 7).then_some("7"), "cut at {cut}");
        }
    }
}
