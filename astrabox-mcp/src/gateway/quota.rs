//! What one sandbox has in flight: calls, and the bytes that the gateway holds for them.
//!
//! Each sandbox has a quota of its own, so none can use up another's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Limits;

#[derive(Clone)]
pub(super) struct Quota {
    calls: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// Bytes that count against a sandbox until they, and every clone of them, are dropped.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    quota: Arc<Semaphore>,
    reserved: Option<OwnedSemaphorePermit>,
}

/// The sandbox has too many bytes in flight.
pub(super) struct OverQuota;

impl Quota {
    pub(super) fn new(limits: &Limits) -> Self {
        let semaphore = |size: usize| Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS)));
        Self {
            calls: semaphore(limits.in_flight),
            bytes: semaphore(limits.bytes_in_flight.max(limits.request_bytes)),
        }
    }

    /// Counts one call until the result is dropped. `None` if there are too many.
    pub(super) fn start_call(&self) -> Option<OwnedSemaphorePermit> {
        self.calls.clone().try_acquire_owned().ok()
    }

    /// An empty buffer, which takes from the quota as it grows.
    pub(super) fn buffer(&self) -> Buffer {
        Buffer { bytes: Vec::new(), quota: self.bytes.clone(), reserved: None }
    }

    /// A buffer with room for `size` bytes, once the sandbox's other calls have left that much.
    pub(super) async fn reserve(
        &self,
        size: usize,
        timeout: Duration,
    ) -> Result<Buffer, OverQuota> {
        let permits = u32::try_from(size).map_err(|_| OverQuota)?;
        let reserved =
            tokio::time::timeout(timeout, self.bytes.clone().acquire_many_owned(permits));
        let reserved = reserved.await.map_err(|_| OverQuota)?.map_err(|_| OverQuota)?;
        Ok(Buffer { reserved: Some(reserved), ..self.buffer() })
    }
}

impl Buffer {
    pub(super) fn push(&mut self, more: &[u8]) -> Result<(), OverQuota> {
        self.make_room(self.bytes.len() + more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Swaps the content for a filtered version of it.
    pub(super) fn replace(&mut self, bytes: Vec<u8>) -> Result<(), OverQuota> {
        self.make_room(bytes.len())?;
        self.bytes = bytes;
        Ok(())
    }

    /// The content, which gives back the room that it doesn't use.
    pub(super) fn freeze(mut self) -> Bytes {
        self.reserved = self.reserved.and_then(|mut reserved| reserved.split(self.bytes.len()));
        Bytes::from_owner(self)
    }

    fn make_room(&mut self, size: usize) -> Result<(), OverQuota> {
        let reserved = self.reserved.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if size <= reserved {
            return Ok(());
        }
        let lacking = u32::try_from(size - reserved).map_err(|_| OverQuota)?;
        let more = self.quota.clone().try_acquire_many_owned(lacking).map_err(|_| OverQuota)?;
        match &mut self.reserved {
            Some(reserved) => reserved.merge(more),
            None => self.reserved = Some(more),
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
