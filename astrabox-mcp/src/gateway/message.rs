//! Reads of a JSON-RPC message only its id, its method and its tool.
//!
//! The body goes upstream as it came, and the upstream's parser isn't ours. So whatever two parsers
//! could read differently is refused: a repeated key, a key in another letter case, a stray byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::ControlFlow;

use base64::Engine;
use http::HeaderMap;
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

impl Message<'_> {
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
pub(super) fn for_each_element<'a>(
    json: &'a str,
    visit: impl FnMut(&'a str) -> ControlFlow<()>,
) -> bool {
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
    let decoded = |value: &http::HeaderValue| match value
        .as_bytes()
        .strip_prefix(b"=?base64?")
        .and_then(|rest| rest.strip_suffix(b"?="))
    {
        Some(encoded) => base64::engine::general_purpose::STANDARD.decode(encoded).ok(),
        None => Some(value.as_bytes().to_vec()),
    };
    let says = |header, text: Option<&str>| {
        headers
            .get_all(header)
            .iter()
            .all(|value| text.is_some() && decoded(value).as_deref() == text.map(str::as_bytes))
    };
    let blank = [Message::default()];
    let mut messages = if messages.is_empty() { &blank } else { messages }.iter();
    messages.all(|each| {
        says("mcp-method", each.method.as_deref())
            && (!each.is("tools/call") || says("mcp-name", each.name.as_deref()))
    })
}

/// Text that is borrowed where it has no escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads an object's members. `read` is given each of `keys` once at most, by its index.
fn members<'de, M: MapAccess<'de>>(
    mut map: M,
    keys: &[&str],
    mut read: impl FnMut(usize, &mut M) -> Result<(), M::Error>,
) -> Result<(), M::Error> {
    let mut seen = 0_u8;
    while let Some(Text(key)) = map.next_key()? {
        let folded = fold(&key);
        match keys.iter().position(|each| *each == folded) {
            None => map.next_value().map(|IgnoredAny| ())?,
            Some(index) if keys[index] != key || seen & (1 << index) != 0 => {
                return Err(de::Error::custom("an ambiguous key"));
            }
            Some(index) => {
                seen |= 1 << index;
                read(index, &mut map)?;
            }
        }
    }
    Ok(())
}

/// The `name` among a message's parameters.
struct Name(Option<String>);

macro_rules! object {
    ($type:ty, |$map:ident| $read:block) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                struct Visitor;
                impl<'de> de::Visitor<'de> for Visitor {
                    type Value = $type;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str("an object")
                    }

                    fn visit_map<M: MapAccess<'de>>(self, $map: M) -> Result<$type, M::Error> $read
                }
                from.deserialize_map(Visitor)
            }
        }
    };
}

object!(Name, |map| {
    let mut name = None;
    members(map, &["name"], |_, map| {
        map.next_value::<&RawValue>().map(|raw| name = serde_json::from_str(raw.get()).ok())
    })?;
    Ok(Name(name))
});

object!(Message<'de>, |map| {
    let mut message = Message::default();
    members(map, &["id", "method", "params"], |key, map| match key {
        0 => map.next_value().map(|id| message.id = Some(id)),
        1 => map.next_value().map(|Text(method)| message.method = Some(method)),
        _ => map
            .next_value::<Option<Name>>()
            .map(|params| message.name = params.and_then(|Name(name)| name)),
    })?;
    Ok(message)
});
