//! What one sandbox has in flight: calls, and the bytes that the gateway holds for them.
//!
//! Each sandbox has a quota of its own, so none can use up another's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Limits;
use crate::upstream::{Budget, Buffer, MessageLimit, OverBudget};

pub(super) struct Quota {
    calls: Arc<Semaphore>,
    /// A request that waits for room takes all that comes free, so answers have room of their own.
    requests: Budget,
    pub answers: MessageLimit,
}

impl Quota {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            calls: Arc::new(Semaphore::new(limits.in_flight.min(Semaphore::MAX_PERMITS))),
            requests: Budget::new(limits.bytes_in_flight.max(limits.request_bytes)),
            answers: MessageLimit {
                bytes: limits.response_bytes,
                budget: Budget::new(limits.bytes_in_flight),
            },
        }
    }

    /// Counts one call until the result is dropped. `None` if there are too many.
    pub(super) fn start_call(&self) -> Option<OwnedSemaphorePermit> {
        self.calls.clone().try_acquire_owned().ok()
    }

    /// A buffer for a request of `size` bytes, once the sandbox's other calls have left that much.
    pub(super) async fn reserve(
        &self,
        size: usize,
        timeout: Duration,
    ) -> Result<Buffer, OverBudget> {
        tokio::time::timeout(timeout, self.requests.reserve(size)).await.map_err(|_| OverBudget)?
    }
}
