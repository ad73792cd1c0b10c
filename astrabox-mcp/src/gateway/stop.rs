//! Why a call may have to end before its server has answered.

use std::collections::HashMap;
use std::sync::Arc;

use astrabox_core::audit::CallOutcome;
use astrabox_egress::internal::Draining;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Stopped {
    #[error("the server didn't answer in time")]
    TooLate,
    #[error("the server was cleared, disabled or paused")]
    Withdrawn,
    #[error("the gateway is shutting down")]
    ShuttingDown,
    #[error("the call was cancelled")]
    Cancelled,
}

/// All that can stop one call.
pub(super) struct Stops {
    pub deadline: Instant,
    pub withdrawn: CancellationToken,
    pub draining: Draining,
    pub cancellable: Option<Cancellable>,
}

/// A session's id, and a request's in it.
type CallKey = (HeaderValue, String);

/// One server's calls that the sandbox may cancel. A server doesn't answer a cancelled call, and
/// many leave its stream open, where it would count as in flight until its time is up.
#[derive(Clone, Default)]
pub(super) struct Cancellations(Arc<Mutex<HashMap<CallKey, CancellationToken>>>);

/// A call's place among those, which it leaves when this is dropped.
pub(super) struct Cancellable {
    all: Cancellations,
    key: CallKey,
    cancelled: CancellationToken,
}

impl Stops {
    /// Waits until a call must end.
    pub(super) async fn of_call(&self) -> Stopped {
        let cancelled = async {
            match &self.cancellable {
                Some(call) => call.cancelled.cancelled().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.withdrawn.cancelled() => Stopped::Withdrawn,
            () = cancelled => Stopped::Cancelled,
            () = self.draining.out_of_time() => Stopped::ShuttingDown,
            () = sleep_until(self.deadline) => Stopped::TooLate,
        }
    }

    /// Waits until a stream of notifications must end. It has no end of its own for a shutdown to
    /// wait for.
    pub(super) async fn of_notifications(&self) -> Stopped {
        tokio::select! {
            () = self.withdrawn.cancelled() => Stopped::Withdrawn,
            () = self.draining.begun() => Stopped::ShuttingDown,
        }
    }
}

impl Stopped {
    pub(super) fn outcome(self) -> CallOutcome {
        match self {
            Self::TooLate => CallOutcome::TimedOut,
            Self::Cancelled => CallOutcome::Unanswered,
            Self::Withdrawn | Self::ShuttingDown => {
                CallOutcome::Failed { reason: self.to_string() }
            }
        }
    }
}

impl From<Stopped> for Refusal {
    fn from(stopped: Stopped) -> Self {
        let status = match stopped {
            Stopped::TooLate => StatusCode::GATEWAY_TIMEOUT,
            Stopped::Withdrawn | Stopped::ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
            Stopped::Cancelled => StatusCode::OK,
        };
        Self { stopped: Some(stopped), ..Self::new(status, stopped.to_string()) }
    }
}

impl Cancellations {
    pub(super) fn add(&self, session: &HeaderValue, id: &str) -> Cancellable {
        let key = (session.clone(), id.to_owned());
        let cancelled = self.0.lock().entry(key.clone()).or_default().clone();
        Cancellable { all: self.clone(), key, cancelled }
    }

    pub(super) fn cancel(&self, session: &HeaderValue, id: &str) {
        if let Some(call) = self.0.lock().get(&(session.clone(), id.to_owned())) {
            call.cancel();
        }
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
