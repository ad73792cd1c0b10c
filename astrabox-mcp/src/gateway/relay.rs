//! A server's answer that is passed on while it arrives.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use super::answers::Answers;
use super::filter::Filter;
use super::record::CallRecord;
use super::refusal::Refusal;
use super::stop::Stopped;
use crate::upstream::{Answer, Buffer, MessageLimit, Splitter, too_large};

/// Comes with the reason for which an answer must end early.
pub(super) type Stop = Pin<Box<dyn Future<Output = Stopped> + Send + Sync>>;

pub(super) struct Relay {
    /// `None` once it has ended.
    answer: Option<Answer>,
    stop: Stop,
    /// For a stream that may list tools.
    filtering: Option<Filtering>,
    /// Bytes that may still pass, unless it is a stream without end.
    budget: Option<usize>,
    answers: Answers,
    /// With the status of the response.
    record: Option<(CallRecord, StatusCode)>,
    is_inside_event: bool,
    _permit: OwnedSemaphorePermit,
}

/// Holds each event back until it is whole, and filters it.
struct Filtering {
    filter: Arc<Filter>,
    splitter: Splitter,
    /// What has arrived and is not yet split.
    input: Bytes,
}

impl Relay {
    pub(super) fn new(
        answer: Answer,
        answers: Answers,
        stop: Stop,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            answer: Some(answer),
            stop,
            filtering: None,
            budget: None,
            answers,
            record: None,
            is_inside_event: false,
            _permit: permit,
        }
    }

    pub(super) fn limit_to(&mut self, bytes: usize) {
        self.budget = Some(bytes);
    }

    pub(super) fn filter_events(&mut self, filter: Arc<Filter>, limit: MessageLimit) {
        self.filtering =
            Some(Filtering { filter, splitter: Splitter::new(limit), input: Bytes::new() });
    }

    pub(super) fn report_to(&mut self, record: CallRecord, status: StatusCode) {
        self.record = Some((record, status));
    }

    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(data) = ready!(self.poll_filtered(cx)).transpose()? else {
            if self.leaves_a_request_waiting() {
                return Poll::Ready(Some(Err(io::Error::other("the server ended it early"))));
            }
            if let Some((record, status)) = &mut self.record {
                record.end_with_status(*status);
            }
            return Poll::Ready(None);
        };
        if self.record.is_some() || self.answers.is_stream_of_requests() {
            self.answers.watch(&data);
        }
        if let Some((record, _)) = &mut self.record {
            record.end_answered(&self.answers);
        }
        Poll::Ready(Some(Ok(data)))
    }

    fn leaves_a_request_waiting(&self) -> bool {
        let answers = &self.answers;
        answers.is_stream_of_requests()
            && !answers.can_be_resumed()
            && answers.unanswered().next().is_some()
    }

    fn poll_filtered(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            if let Some(filtering) = &mut self.filtering
                && let Some(event) = filtering.splitter.next_event(&mut filtering.input)?
            {
                return Poll::Ready(Some(filtering.filtered(event)));
            }
            let Some(data) = ready!(self.poll_answer(cx)).transpose()? else {
                let Some(mut filtering) = self.filtering.take() else { return Poll::Ready(None) };
                let last = filtering.splitter.end_event();
                return Poll::Ready(Some(filtering.filtered(last)));
            };
            match &mut self.filtering {
                Some(filtering) => filtering.input = data,
                None => {
                    self.is_inside_event = !data.ends_with(b"\n\n") && !data.ends_with(b"\n\r\n");
                    return Poll::Ready(Some(Ok(data)));
                }
            }
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(answer) = &mut self.answer else { return Poll::Ready(None) };
        let polled = Pin::new(&mut *answer).poll_frame(cx);
        let is_over = answer.is_end_stream() || matches!(polled, Poll::Ready(None));
        if !is_over && let Poll::Ready(why) = self.stop.as_mut().poll(cx) {
            return Poll::Ready(Some(Err(io::Error::other(why))));
        }
        let Some(frame) = ready!(polled) else {
            self.answer = None;
            return Poll::Ready(None);
        };
        let data = frame?.into_data().unwrap_or_default();
        if let Some(budget) = &mut self.budget {
            *budget = budget.checked_sub(data.len()).ok_or_else(too_large)?;
        }
        Poll::Ready(Some(Ok(data)))
    }

    /// The events that end a failed stream: an error for each request that has no answer. Programs
    /// take a connection that is merely cut for one that they can resume, and wait. Fails if there
    /// is nobody to tell.
    pub(super) fn last_words(&mut self, failure: io::Error) -> io::Result<Bytes> {
        let stopped = failure.get_ref().and_then(|cause| cause.downcast_ref::<Stopped>()).copied();
        let refusal = stopped.map_or_else(
            || Refusal::bad_gateway(format!("the answer broke off: {failure}")),
            Refusal::from,
        );
        if let Some((record, _)) = &mut self.record {
            record.end_all(&refusal.outcome());
        }
        if !self.answers.is_stream_of_requests() {
            return Err(failure);
        }
        let mut events = String::new();
        if self.is_inside_event {
            // Under a name that no client listens for, the half of an event is not parsed.
            events.push_str("\nevent: aborted\n\n");
        }
        // Nobody waits for the answer to a cancelled call.
        for id in self.answers.unanswered().filter(|_| stopped != Some(Stopped::Cancelled)) {
            events.push_str(&format!("event: message\ndata: {}\n\n", refusal.to_json(id)));
        }
        Ok(events.into())
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match &self.answer {
            Some(answer) if self.filtering.is_none() && !self.answers.is_stream_of_requests() => {
                answer.size_hint()
            }
            _ => SizeHint::default(),
        }
    }
}

impl Filtering {
    fn filtered(&self, mut event: Buffer) -> io::Result<Bytes> {
        if let Some(filtered) = self.filter.event(event.as_ref()) {
            event.replace(filtered)?;
        }
        Ok(event.freeze())
    }
}
