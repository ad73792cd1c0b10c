//! Reads of a JSON-RPC message only its id, its method and its tool.
//!
//! The body goes upstream as it came, and the upstream's parser isn't ours. So whatever two parsers
//! could read differently is refused: a repeated key, a key in another letter case, a stray byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

/// Messages in one batch.
pub(super) const BATCH_MESSAGES: usize = 64;

/// What the gateway needs to know of one JSON-RPC message.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub id: Option<&'a RawValue>,
    pub method: Option<Cow<'a, str>>,
    /// `params.name`, if it is text.
    pub name: Option<String>,
}

/// As a lenient server might match it: in any letter case, and without what doesn't show.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    let visible = text
        .split('\0')
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_alphanumeric() || c.is_ascii_graphic());
    visible.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

impl<'a> Message<'a> {
    /// The id as it came, if the gateway's own answer may repeat it. That counts against no quota,
    /// and may have to fit on one line.
    pub(super) fn id_to_repeat(&self) -> Option<&'a str> {
        const LONGEST_ID: usize = 1024;
        self.id.map(RawValue::get).filter(|id| id.len() <= LONGEST_ID && !id.contains(['\r', '\n']))
    }

    /// The same, if the message is a request.
    pub(super) fn request_id(&self) -> Option<&'a str> {
        self.method.as_ref().and(self.id_to_repeat())
    }

    pub(super) fn is(&self, method: &str) -> bool {
        self.method.as_deref().is_some_and(|own| fold(own) == method)
    }
}

/// Why a body gives no messages.
pub(super) enum Unreadable {
    /// It is not JSON-RPC, or two parsers could read it differently.
    Ambiguous,
    /// It is a batch of more than [`BATCH_MESSAGES`].
    TooMany,
}

/// The messages of a request's body: one, or a batch.
pub(super) fn parse(body: &[u8]) -> Result<Vec<Message<'_>>, Unreadable> {
    let text = std::str::from_utf8(body).map_err(|_| Unreadable::Ambiguous)?;
    let mut texts = Vec::new();
    let is_batch = for_each_element(text, |element| {
        texts.push(element);
        if texts.len() > BATCH_MESSAGES {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    if texts.len() > BATCH_MESSAGES {
        return Err(Unreadable::TooMany);
    }
    if !is_batch {
        texts = vec![text];
    }
    texts
        .into_iter()
        .map(|text| serde_json::from_str(text).map_err(|_| Unreadable::Ambiguous))
        .collect()
}

/// Visits the text of each element of a JSON array, without keeping a list of them. Returns whether
/// the text is an array and was read to its end.
fn for_each_element<'a>(json: &'a str, visit: impl FnMut(&'a str) -> ControlFlow<()>) -> bool {
    struct Elements<F>(F);

    impl<'de, F: FnMut(&'de str) -> ControlFlow<()>> de::Visitor<'de> for Elements<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<S: SeqAccess<'de>>(mut self, mut elements: S) -> Result<(), S::Error> {
            while let Some(element) = elements.next_element::<&RawValue>()? {
                if (self.0)(element.get()).is_break() {
                    return Err(de::Error::custom("the visit was stopped"));
                }
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(json);
    json.trim_ascii_start().starts_with('[')
        && parser.deserialize_seq(Elements(visit)).and_then(|()| parser.end()).is_ok()
}

/// Whether the routing headers, by which a server may dispatch, say what the body says.
pub(super) fn headers_agree(headers: &HeaderMap, messages: &[Message<'_>]) -> bool {
    const METHOD: HeaderName = HeaderName::from_static("mcp-method");
    const NAME: HeaderName = HeaderName::from_static("mcp-name");
    let says = |header: HeaderName, expected: Option<&str>| {
        let mut values = headers.get_all(header).iter();
        values.all(|value| expected.is_some_and(|text| header_means(value, text)))
    };
    let agrees = |message: &Message<'_>| {
        says(METHOD, message.method.as_deref())
            && (!message.is("tools/call") || says(NAME, message.name.as_deref()))
    };
    if messages.is_empty() { agrees(&Message::default()) } else { messages.iter().all(agrees) }
}

/// A routing header holds its text as it is, or as `=?base64?...?=`.
fn header_means(value: &HeaderValue, text: &str) -> bool {
    let value = value.as_bytes();
    match value.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => STANDARD.decode(encoded).is_ok_and(|decoded| decoded == text.as_bytes()),
        None => value == text.as_bytes(),
    }
}

/// Text that is borrowed where it has no escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The keys of an object that matter, and have yet to be met in it.
struct WantedKeys<const N: usize> {
    keys: [&'static str; N],
    is_seen: [bool; N],
}

impl<const N: usize> WantedKeys<N> {
    fn new(keys: [&'static str; N]) -> Self {
        Self { keys, is_seen: [false; N] }
    }

    /// Skips to the next wanted key, whose value the caller then reads. Fails on one that is
    /// repeated, or that only a lenient parser would take for a wanted one.
    fn next<'de, M: MapAccess<'de>>(
        &mut self,
        map: &mut M,
    ) -> Result<Option<&'static str>, M::Error> {
        while let Some(Text(key)) = map.next_key()? {
            let folded = fold(&key);
            let Some(index) = self.keys.iter().position(|wanted| *wanted == folded) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if self.keys[index] != key || self.is_seen[index] {
                return Err(de::Error::custom("an ambiguous key"));
            }
            self.is_seen[index] = true;
            return Ok(Some(self.keys[index]));
        }
        Ok(None)
    }
}

/// Of a message's parameters, the `name` if it is text.
struct Params {
    name: Option<String>,
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Params;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Params, M::Error> {
                let mut name = None;
                let mut keys = WantedKeys::new(["name"]);
                while keys.next(&mut map)?.is_some() {
                    name = serde_json::from_str(map.next_value::<&RawValue>()?.get()).ok();
                }
                Ok(Params { name })
            }
        }

        from.deserialize_map(Visitor)
    }
}

impl<'de> Deserialize<'de> for Message<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Message<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Message<'de>, M::Error> {
                let mut message = Message::default();
                let mut keys = WantedKeys::new(["id", "method", "params"]);
                while let Some(key) = keys.next(&mut map)? {
                    match key {
                        "id" => message.id = Some(map.next_value()?),
                        "method" => message.method = Some(map.next_value::<Text<'de>>()?.0),
                        _ => {
                            let params: Option<Params> = map.next_value()?;
                            message.name = params.and_then(|params| params.name);
                        }
                    }
                }
                Ok(message)
            }
        }

        from.deserialize_map(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_gives_its_id_as_it_came_and_its_tool_unescaped() {
        let body = br#"{"id": 1.50, "method": "tools/call", "params": {"name": "w\u0069pe"}}"#;
        let Ok(messages) = parse(body) else { panic!("the call was refused") };
        assert_eq!(messages[0].id.map(RawValue::get), Some("1.50"));
        assert_eq!(messages[0].name.as_deref(), Some("wipe"));
    }

    #[test]
    fn what_two_parsers_could_read_differently_is_refused() {
        for body in [
            r#"{"method": "ping", "method": "tools/call"}"#,
            r#"{"method": "ping", "METHOD": "tools/call"}"#,
            r#"{"params": {"name": "read", "name": "wipe"}}"#,
            r#"{"method": "ping"} {"method": "tools/call"}"#,
        ] {
            assert!(matches!(parse(body.as_bytes()), Err(Unreadable::Ambiguous)), "{body}");
        }
    }

    #[test]
    fn a_routing_header_may_be_in_base64() {
        assert!(header_means(&HeaderValue::from_static("=?base64?d2lwZQ==?="), "wipe"));
        assert!(!header_means(&HeaderValue::from_static("=?base64?d2lwZQ==?="), "read"));
    }
}
