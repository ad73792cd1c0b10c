//! Watches an answer go by, to learn how each request ended. It holds back nothing, and keeps only
//! the outer two levels of each message.

use serde_json::Value;

use crate::upstream::json::{self, Envelope};

/// A longer text is kept as an empty one. No id that the gateway repeats is longer.
const TEXT_BYTES: usize = 1024;
/// What is kept of one message: of its second level, and in all.
const INNER_BYTES: usize = 8 << 10;
const OUTLINE_BYTES: usize = 16 << 10;

/// What a server said to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Said {
    Result,
    /// A result with `isError`.
    ToolError,
    /// A JSON-RPC error, with its code.
    Error(Option<i64>),
}

/// The requests of one POST, and what has been said to each so far.
pub(super) struct Answers {
    /// Each request's id as it came.
    requests: Vec<(String, Option<Said>)>,
    /// `None` unless the answer is a stream of events.
    line: Option<Line>,
    has_event_ids: bool,
    message: Outline,
}

/// Where in a line of an event stream the last byte was.
enum Line {
    /// In the field's name, of which this is the start.
    Name(Vec<u8>),
    Data,
    Other,
}

/// A JSON text without what is nested deeply, and without long texts.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    /// Inside a text: where it starts in `kept`, unless it isn't being kept.
    text: Option<Option<usize>>,
    is_after_backslash: bool,
}

impl Answers {
    pub(super) fn new(ids: impl IntoIterator<Item = String>, is_event_stream: bool) -> Self {
        Self {
            requests: ids.into_iter().map(|id| (id, None)).collect(),
            line: is_event_stream.then(|| Line::Name(Vec::new())),
            has_event_ids: false,
            message: Outline::default(),
        }
    }

    pub(super) fn said_to(&self, id: &str) -> Option<Said> {
        self.requests.iter().find(|(own, _)| own == id).and_then(|(_, said)| *said)
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = &str> {
        self.requests.iter().filter(|(_, said)| said.is_none()).map(|(id, _)| id.as_str())
    }

    /// Whether the requests can be told of a failure in the answer itself.
    pub(super) fn is_stream_of_requests(&self) -> bool {
        self.line.is_some() && !self.requests.is_empty()
    }

    /// Whether a client can ask for the rest of the stream.
    pub(super) fn can_be_resumed(&self) -> bool {
        self.has_event_ids
    }

    pub(super) fn watch(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.unanswered().next().is_some() {
            let Some(line) = &mut self.line else { return self.watch_json(bytes) };
            let end = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
            let (mut piece, rest) = bytes.split_at(end);
            if let Line::Name(name) = line {
                let colon = memchr::memchr(b':', piece);
                name.extend(
                    piece[..colon.unwrap_or(end)].iter().take(8_usize.saturating_sub(name.len())),
                );
                if let Some(colon) = colon {
                    self.has_event_ids |= name == b"id";
                    *line = if name.ends_with(b"data") { Line::Data } else { Line::Other };
                    piece = &piece[colon + 1..];
                }
            }
            if matches!(line, Line::Data) {
                self.watch_json(piece);
            }
            if !rest.is_empty() {
                self.line = Some(Line::Name(Vec::new()));
                // No text of JSON spans two lines.
                if self.message.text.is_some() {
                    self.message = Outline::default();
                }
            }
            bytes = rest.get(1..).unwrap_or_default();
        }
    }

    fn watch_json(&mut self, mut bytes: &[u8]) {
        while let Some(message) = self.message.next_whole(&mut bytes) {
            self.take(&Envelope::read(&String::from_utf8_lossy(&message)));
        }
    }

    fn take(&mut self, message: &Envelope<'_>) {
        let said = match message {
            Envelope { method: Some(_), .. } => return,
            Envelope { error: Some(error), .. } => {
                Said::Error(json::member(error, "code").and_then(|code| code.parse().ok()))
            }
            Envelope { result: Some(result), .. }
                if json::member(result, "isError") == Some("true") =>
            {
                Said::ToolError
            }
            Envelope { id: Some(_), .. } => Said::Result,
            _ => return,
        };
        // An error without an id is about all that was sent.
        let is_meant =
            |own: &str| message.id.map_or(message.error.is_some(), |id| is_same_id(own, id));
        for (_, slot) in self.requests.iter_mut().filter(|(own, _)| is_meant(own)) {
            slot.get_or_insert(said);
        }
    }
}

/// A server may write an id back with other escapes.
fn is_same_id(one: &str, other: &str) -> bool {
    let parse = |id| serde_json::from_str::<Value>(id).ok();
    one == other || parse(one).is_some_and(|id| Some(id) == parse(other))
}

impl Outline {
    /// Takes from `input` until an object at the top, or in a batch, is whole.
    fn next_whole(&mut self, input: &mut &[u8]) -> Option<Vec<u8>> {
        loop {
            if self.text.is_some() {
                self.continue_text(input);
            }
            let byte = *input.split_off_first()?;
            match byte {
                _ if self.depth == 0 && byte != b'{' => {}
                b'"' => {
                    self.text = Some(self.is_keeping().then_some(self.kept.len() + 1));
                    self.keep(b"\"");
                }
                b'{' | b'[' => {
                    self.depth += 1;
                    self.keep_bracket(byte);
                }
                b'}' | b']' => {
                    self.keep_bracket(byte);
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(std::mem::take(&mut self.kept));
                    }
                }
                _ if byte.is_ascii_whitespace() => {}
                _ => self.keep(&[byte]),
            }
        }
    }

    /// Takes the rest of a text with its closing quote, or else all of the input.
    fn continue_text(&mut self, input: &mut &[u8]) {
        let mut at = 0;
        let mut has_ended = false;
        while at < input.len() && !has_ended {
            if std::mem::take(&mut self.is_after_backslash) {
                at += 1;
                continue;
            }
            at += memchr::memchr2(b'"', b'\\', &input[at..])
                .map_or(input.len() - at, |found| found + 1);
            has_ended = input[at - 1] == b'"';
            self.is_after_backslash = input[at - 1] == b'\\';
        }
        let (piece, rest) = input.split_at(at);
        *input = rest;
        if let Some(Some(start)) = self.text {
            if self.kept.len() - start + piece.len() <= TEXT_BYTES {
                self.kept.extend_from_slice(piece);
            } else {
                self.kept.truncate(start);
                self.kept.push(b'"');
                self.text = Some(None);
            }
        }
        if has_ended {
            self.text = None;
        }
    }

    fn is_keeping(&self) -> bool {
        match self.depth {
            1 => self.kept.len() < OUTLINE_BYTES,
            2 => self.kept.len() < INNER_BYTES,
            _ => false,
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.is_keeping() {
            self.kept.extend_from_slice(bytes);
        }
    }

    /// A text is kept with both its quotes or with neither, and a level with both its brackets.
    fn keep_bracket(&mut self, bracket: u8) {
        if self.depth <= 2 && self.kept.len() < OUTLINE_BYTES {
            self.kept.push(bracket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is said to the requests `1` and `"é"`, which must not depend on where the answer is
    /// cut.
    fn said(answer: &str, is_event_stream: bool) -> [Option<Said>; 2] {
        let ids = ["1", r#""é""#];
        let watch = |size| {
            let mut answers = Answers::new(ids.map(str::to_owned), is_event_stream);
            answer.as_bytes().chunks(size).for_each(|piece| answers.watch(piece));
            ids.map(|id| answers.said_to(id))
        };
        for size in 1..12 {
            assert_eq!(watch(size), watch(answer.len()), "in pieces of {size}");
        }
        watch(answer.len())
    }

    #[test]
    fn an_answer_is_found_after_a_long_result() {
        let text = r#"\"}] \\"#.repeat(2000);
        let result =
            format!(r#"{{"content":[{{"text":"{text}"}}],"note":"{text}","isError":true}}"#);
        assert_eq!(
            said(&format!(r#"{{"result":{result},"id":1}}"#), false),
            [Some(Said::ToolError), None]
        );
    }

    #[test]
    fn each_request_of_a_batch_has_its_own_answer() {
        let batch =
            r#"[{"id":"\u00e9","error":{"code":-5}}, {"id":1,"result":{"a":{"isError":true}}}]"#;
        assert_eq!(said(batch, false), [Some(Said::Result), Some(Said::Error(Some(-5)))]);
    }

    #[test]
    fn only_the_data_of_a_stream_counts_and_a_servers_request_is_no_answer() {
        let stream = ": {\"id\":\"é\",\"result\":{}}\ndata: {\"id\":\"é\",\"method\":\"ping\"}\n\n\
                      data: {\"cut\n\nevent: message\r\ndata: {\"id\":1,\r\ndata: \"result\":{}}\r\n\r\n";
        assert_eq!(said(stream, true), [Some(Said::Result), None]);
    }

    #[test]
    fn a_result_with_very_many_keys_still_has_its_id() {
        let keys: String = (0..5000).map(|key| format!(r#""{key}":"v","#)).collect();
        assert_eq!(
            said(&format!(r#"{{"result":{{{keys}"z":0}},"id":1}}"#), false),
            [Some(Said::Result), None]
        );
    }
}
