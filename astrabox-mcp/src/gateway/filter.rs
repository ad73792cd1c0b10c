//! The tool filter: reads of a message only its method and its tool, and takes tools out of lists.
//!
//! The body goes upstream as it came, and the upstream's parser isn't ours. So whatever two parsers
//! could read differently is refused: a repeated key, a key in another letter case, a stray byte.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use astrabox_core::ToolFilter;
use base64::Engine;
use http::HeaderMap;
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess};
use serde_json::value::RawValue;

pub(super) struct Filter {
    include: Option<HashSet<String>>,
    /// Folded.
    exclude: HashSet<String>,
}

/// What the gateway needs to know of one JSON-RPC message.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub id: Option<&'a RawValue>,
    pub method: Option<Cow<'a, str>>,
    /// `params.name`, if it is text.
    pub name: Option<String>,
}

/// As a lenient server might match it: in any letter case, and without what doesn't show.
fn fold(text: &str) -> Cow<'_, str> {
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

/// The messages of a request's body: one, or a batch.
pub(super) fn messages(body: &[u8]) -> Option<Vec<Message<'_>>> {
    let text = std::str::from_utf8(body).ok()?;
    match text.trim_ascii_start().starts_with('[') {
        true => serde_json::from_str(text).ok(),
        false => serde_json::from_str(text).ok().map(|message| vec![message]),
    }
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

impl Filter {
    /// `None` if it would let everything through.
    pub(super) fn new(tools: &ToolFilter) -> Option<Self> {
        let include = tools.include.as_ref().map(|names| names.iter().cloned().collect());
        (!tools.is_open()).then(|| Self {
            include,
            exclude: tools.exclude.iter().map(|name| fold(name).into_owned()).collect(),
        })
    }

    fn allows(&self, tool: &str) -> bool {
        self.include.as_ref().is_none_or(|only| only.contains(tool))
            && !self.exclude.contains(&*fold(tool))
    }

    pub(super) fn permits(&self, message: &Message<'_>) -> bool {
        !message.is("tools/call") || message.name.as_deref().is_some_and(|tool| self.allows(tool))
    }

    /// A response or a batch of them without the tools that are filtered out, if it lists any.
    /// Every other byte stays.
    pub(super) fn response(&self, body: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        struct Response<'a> {
            #[serde(borrow)]
            result: Listing<'a>,
        }
        #[derive(Deserialize)]
        struct Listing<'a> {
            #[serde(borrow)]
            tools: &'a RawValue,
        }
        #[derive(Deserialize)]
        struct Tool {
            name: String,
        }
        let text = String::from_utf8_lossy(body);
        let text = text.trim_start_matches('\u{feff}');
        let batch = serde_json::from_str::<Vec<&RawValue>>(text)
            .map_or_else(|_| vec![text], |all| all.into_iter().map(RawValue::get).collect());
        let (mut filtered, mut done) = (String::new(), 0);
        for list in batch.into_iter().filter_map(|each| {
            Some(serde_json::from_str::<Response<'_>>(each).ok()?.result.tools.get())
        }) {
            let tools = serde_json::from_str::<Vec<&RawValue>>(list)
                .unwrap_or_default()
                .into_iter()
                .map(RawValue::get);
            let kept: Vec<&str> = tools
                .filter(|tool| {
                    serde_json::from_str::<Tool>(tool).is_ok_and(|tool| self.allows(&tool.name))
                })
                .collect();
            let start = list.as_ptr().addr() - text.as_ptr().addr();
            filtered.extend([&text[done..start], "[", &kept.join(","), "]"]);
            done = start + list.len();
        }
        (done > 0).then(|| filtered + &text[done..])
    }

    /// One whole server-sent event without the tools that are filtered out, if it lists any.
    pub(super) fn event(&self, event: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(event);
        let lines =
            text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.is_empty());
        let (data, others): (Vec<&str>, Vec<&str>) =
            lines.partition(|line| line.starts_with("data:"));
        let data: Vec<&str> = data.iter().map(|line| &line["data:".len()..]).collect();
        let filtered = self.response(data.join("\n").as_bytes())?;
        let lines = others
            .into_iter()
            .map(str::to_owned)
            .chain(filtered.lines().map(|line| format!("data:{line}")));
        Some(lines.map(|line| line + "\n").collect::<String>() + "\n")
    }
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

/// Checks that no call of the tool `wipe` gets through, and filters the bytes as each kind of answer.
#[cfg(fuzzing)]
pub fn fuzz_filter(bytes: &[u8]) {
    let filter = Filter { include: None, exclude: ["wipe".to_owned()].into() };
    if messages(bytes).is_some_and(|all| all.iter().all(|each| filter.permits(each))) {
        let value: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        let mut all = value.as_array().into_iter().flatten().chain([&value]);
        assert!(all.all(|each| each["method"] != "tools/call" || each["params"]["name"] != "wipe"));
    }
    let _ = (filter.response(bytes), filter.event(bytes));
}
