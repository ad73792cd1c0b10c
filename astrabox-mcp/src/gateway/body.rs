//! An answer on its way to the sandbox.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Frame, SizeHint};

use super::answers::Answers;
use super::record::CallRecord;
use super::relay::Relay;

/// The body of the gateway's responses. It passes each piece on as it arrives.
pub struct Body {
    source: Source,
}

enum Source {
    Whole(Option<Bytes>),
    Relayed(Box<Relay>),
}

impl Body {
    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { source: Source::Whole(Some(bytes.into())) }
    }

    pub(super) fn relayed(relay: Relay) -> Self {
        Self { source: Source::Relayed(Box::new(relay)) }
    }

    /// Has each message reported once this body shows how it ended.
    pub(super) fn report_to(&mut self, mut record: CallRecord, status: StatusCode) {
        record.end_notifications(status);
        match &mut self.source {
            Source::Whole(bytes) => {
                let mut answers = Answers::new(record.request_ids(), false);
                answers.watch(bytes.as_deref().unwrap_or_default());
                record.end_answered(&answers);
                record.end_with_status(status);
            }
            Source::Relayed(relay) => relay.report_to(record, status),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = match &mut self.source {
            Source::Whole(bytes) => bytes.take(),
            Source::Relayed(relay) => match ready!(relay.poll_data(cx)).transpose() {
                Ok(data) => data,
                Err(error) => {
                    let last_words = relay.last_words(error);
                    self.source = Source::Whole(None);
                    Some(last_words?)
                }
            },
        };
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            Source::Relayed(relay) => relay.size_hint(),
        }
    }
}
