//! Streams of server-sent events.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;

use super::buffer::{Buffer, too_large};
use super::{Answer, MessageLimit};

/// Cuts a stream into events, each with all its bytes.
pub(crate) struct Splitter {
    limit: MessageLimit,
    /// The event that is arriving.
    pending: Buffer,
    last_byte: Option<u8>,
}

impl Splitter {
    pub(crate) fn new(limit: MessageLimit) -> Self {
        Self { pending: limit.budget.buffer(), limit, last_byte: None }
    }

    /// Takes from `input` until an event is whole. A line ends with CR, LF or both, and an empty
    /// line ends an event.
    pub(crate) fn next_event(&mut self, input: &mut Bytes) -> io::Result<Option<Buffer>> {
        while !input.is_empty() {
            let line_end = memchr::memchr2(b'\r', b'\n', input);
            let line = input.split_to(line_end.map_or(input.len(), |at| at + 1));
            if self.pending.as_ref().len() + line.len() > self.limit.bytes {
                return Err(too_large());
            }
            self.pending.push(&line)?;
            let is_empty_line = match (self.last_byte, &line[..]) {
                // The second half of a CRLF. It goes on at once if its CR has ended an event.
                (Some(b'\r'), b"\n") => self.pending.as_ref() == b"\n",
                (None | Some(b'\r' | b'\n'), b"\r" | b"\n") => true,
                _ => false,
            };
            self.last_byte = line.last().copied();
            if is_empty_line {
                return Ok(Some(self.end_event()));
            }
        }
        Ok(None)
    }

    /// Ends the event that is arriving, as the end of the stream does.
    pub(crate) fn end_event(&mut self) -> Buffer {
        std::mem::replace(&mut self.pending, self.limit.budget.buffer())
    }
}

#[derive(Default)]
pub(crate) struct Event {
    pub name: String,
    /// Its lines of data, each followed by a space. Between the tokens of JSON that means the same
    /// as a line's end.
    pub data: String,
}

/// Reads the events of an answer.
pub(crate) struct EventStream {
    /// `None` once it has ended.
    answer: Option<Answer>,
    input: Bytes,
    splitter: Splitter,
    /// Where to resume the stream, if the server allows that.
    pub last_id: Option<String>,
    /// How long the server wants a client to wait before it resumes.
    pub retry: Option<Duration>,
}

impl EventStream {
    pub(crate) fn new(answer: Answer, limit: MessageLimit) -> Self {
        let splitter = Splitter::new(limit);
        Self { answer: Some(answer), input: Bytes::new(), splitter, last_id: None, retry: None }
    }

    /// Goes on with the answer that resumes the stream. Half an event is forgotten.
    #[cfg(feature = "broker")]
    pub(crate) fn resume_with(&mut self, answer: Answer) {
        let resumed = Self::new(answer, self.splitter.limit.clone());
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..resumed };
    }

    /// The next event that has data. The last one counts even if no empty line follows it.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Event>> {
        while let Some(bytes) = self.next_bytes().await? {
            let event = self.parse(&String::from_utf8_lossy(bytes.as_ref()));
            if !event.data.trim_ascii().is_empty() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    async fn next_bytes(&mut self) -> io::Result<Option<Buffer>> {
        loop {
            if let Some(event) = self.splitter.next_event(&mut self.input)? {
                return Ok(Some(event));
            }
            let Some(answer) = &mut self.answer else { return Ok(None) };
            let Some(frame) = answer.frame().await else {
                self.answer = None;
                return Ok(Some(self.splitter.end_event()));
            };
            self.input = frame?.into_data().unwrap_or_default();
        }
    }

    fn parse(&mut self, text: &str) -> Event {
        let mut event = Event::default();
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        for (field, value) in lines.filter_map(|line| line.split_once(':')) {
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "event" => event.name = value.to_owned(),
                "data" => event.data.extend([value, " "]),
                "id" => self.last_id = Some(value.to_owned()).filter(|id| !id.is_empty()),
                "retry" => self.retry = value.parse().ok().map(Duration::from_millis),
                _ => {}
            }
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::Budget;

    fn passed_on(chunks: &[&'static str]) -> String {
        let mut splitter = Splitter::new(MessageLimit { bytes: 100, budget: Budget::new(0) });
        let mut whole = Vec::new();
        for chunk in chunks {
            let mut input = Bytes::from(*chunk);
            while let Some(event) = splitter.next_event(&mut input).unwrap() {
                whole.extend_from_slice(event.as_ref());
            }
        }
        String::from_utf8(whole).unwrap()
    }

    #[test]
    fn an_event_is_passed_on_when_its_empty_line_has_come_and_not_before() {
        assert_eq!(passed_on(&["data: a\n", "\ndata: b\n"]), "data: a\n\n");
        assert_eq!(passed_on(&["data: a\r\r"]), "data: a\r\r");
    }

    #[test]
    fn a_crlf_that_is_cut_in_two_is_one_line_end() {
        assert_eq!(passed_on(&["data: a\r", "\n"]), "");
        assert_eq!(passed_on(&["data: a\r", "\n\r", "\n"]), "data: a\r\n\r\n");
    }
}
