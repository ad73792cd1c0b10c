//! Bytes that are held for a server, and count against a budget while they are.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The start of each buffer is not counted, so small messages never wait behind large ones. The
/// limit on calls bounds what that adds up to.
pub(super) const FREE_BYTES: usize = 16 << 10;

/// How many bytes some buffers may hold together. Clones share it.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Semaphore>);

/// How much may be held of a server's messages.
#[derive(Clone)]
pub(crate) struct MessageLimit {
    /// Bytes in one message.
    pub bytes: usize,
    pub budget: Budget,
}

/// Bytes that count against a budget until they, and every clone of them, are dropped.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    budget: Budget,
    reserved: Option<OwnedSemaphorePermit>,
}

pub(crate) struct OverBudget;

impl From<OverBudget> for io::Error {
    fn from(_: OverBudget) -> Self {
        too_large()
    }
}

pub(crate) fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, "the server's answer is too large")
}

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    /// An empty buffer, which takes from the budget as it grows.
    pub(crate) fn buffer(&self) -> Buffer {
        Buffer { bytes: Vec::new(), budget: self.clone(), reserved: None }
    }

    /// An empty buffer for `size` bytes, once the others have left that much.
    #[cfg(feature = "gateway")]
    pub(crate) async fn reserve(&self, size: usize) -> Result<Buffer, OverBudget> {
        let mut buffer = self.buffer();
        let permits = u32::try_from(counted(size)).map_err(|_| OverBudget)?;
        if permits > 0 {
            let reserved = self.0.clone().acquire_many_owned(permits).await;
            buffer.reserved = Some(reserved.map_err(|_| OverBudget)?);
        }
        Ok(buffer)
    }
}

fn counted(size: usize) -> usize {
    size.saturating_sub(FREE_BYTES)
}

impl Buffer {
    pub(crate) fn push(&mut self, more: &[u8]) -> Result<(), OverBudget> {
        self.make_room(self.bytes.len() + more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Swaps the content for a filtered version of it.
    #[cfg(feature = "gateway")]
    pub(crate) fn replace(&mut self, bytes: Vec<u8>) -> Result<(), OverBudget> {
        self.make_room(bytes.len())?;
        self.bytes = bytes;
        Ok(())
    }

    /// The content, which gives back the room that it doesn't use.
    pub(crate) fn freeze(mut self) -> Bytes {
        self.reserved =
            self.reserved.and_then(|mut reserved| reserved.split(counted(self.bytes.len())));
        Bytes::from_owner(self)
    }

    fn make_room(&mut self, size: usize) -> Result<(), OverBudget> {
        let reserved = self.reserved.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if counted(size) <= reserved {
            return Ok(());
        }
        let lacking = u32::try_from(counted(size) - reserved).map_err(|_| OverBudget)?;
        let more = self.budget.0.clone().try_acquire_many_owned(lacking).map_err(|_| OverBudget)?;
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
