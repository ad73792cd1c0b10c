//! The audit events of one request: one for each of its messages, when that has ended.

use astrabox_core::audit::{Activity, CallOutcome};
use astrabox_core::internal::Recorder;
use astrabox_core::secret::SecretName;
use http::StatusCode;
use tokio::time::Instant;

use super::answers::{Answers, Said};
use super::call::{Call, clipped};
use super::message::Message;

/// Messages that haven't ended when this is dropped are reported as unanswered.
pub(super) struct CallRecord {
    recorder: Recorder,
    started: Instant,
    server: String,
    secrets: Vec<SecretName>,
    person: Option<String>,
    open: Vec<OpenMessage>,
}

struct OpenMessage {
    /// `None` unless it is a request, which waits for an answer.
    id: Option<String>,
    method: String,
    tool: Option<String>,
}

impl CallRecord {
    /// `None` if nobody listens.
    pub(super) fn begin(call: &Call<'_>) -> Option<Self> {
        let route = &call.attached.route;
        if !route.recorder.is_heard() {
            return None;
        }
        let open = |message: &Message<'_>| OpenMessage {
            id: message.request_id().map(str::to_owned),
            method: clipped(message.method.as_deref().unwrap_or(call.head.method.as_str()))
                .to_owned(),
            tool: message
                .name
                .as_deref()
                .filter(|_| message.is("tools/call"))
                .map(|name| clipped(name).to_owned()),
        };
        let none = [Message::default()];
        let messages = if call.messages().is_empty() { &none } else { call.messages() };
        Some(Self {
            recorder: route.recorder.clone(),
            started: call.started,
            server: route.server.name.to_string(),
            secrets: route.server.secrets().map(|(_, name)| name.clone()).collect(),
            person: route.signed_in_as(),
            open: messages.iter().map(open).collect(),
        })
    }

    pub(super) fn request_ids(&self) -> impl Iterator<Item = String> {
        self.open.iter().filter_map(|message| message.id.clone())
    }

    /// Ends the messages that need no answer, which the status alone settles.
    pub(super) fn end_notifications(&mut self, status: StatusCode) {
        let outcome = if status.is_success() {
            CallOutcome::Succeeded
        } else {
            CallOutcome::HttpError { status: status.as_u16() }
        };
        self.end_where(|message| message.id.is_none().then(|| outcome.clone()));
    }

    /// Ends the requests that have their answers by now.
    pub(super) fn end_answered(&mut self, answers: &Answers) {
        self.end_where(|message| {
            Some(match answers.said_to(message.id.as_deref()?)? {
                Said::Result => CallOutcome::Succeeded,
                Said::ToolError => CallOutcome::ToolError,
                Said::Error(code) => CallOutcome::ProtocolError { code },
            })
        });
    }

    /// Ends the requests that a whole response has left without an answer.
    pub(super) fn end_with_status(&mut self, status: StatusCode) {
        if status.is_success() {
            self.end_all(&CallOutcome::Unanswered);
        } else {
            self.end_all(&CallOutcome::HttpError { status: status.as_u16() });
        }
    }

    pub(super) fn end_all(&mut self, outcome: &CallOutcome) {
        self.end_where(|_| Some(outcome.clone()));
    }

    fn end_where(&mut self, outcome_of: impl Fn(&OpenMessage) -> Option<CallOutcome>) {
        self.open.retain(|message| {
            let Some(outcome) = outcome_of(message) else { return true };
            self.recorder.record(|| Activity::Call {
                server: self.server.clone(),
                method: message.method.clone(),
                tool: message.tool.clone(),
                secrets: self.secrets.clone(),
                person: self.person.clone(),
                outcome,
                elapsed: self.started.elapsed(),
            });
            false
        });
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        self.end_all(&CallOutcome::Unanswered);
    }
}
