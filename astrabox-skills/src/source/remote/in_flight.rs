//! The fetches that are under way in one process: one at a time for the same sources, and a bounded
//! number in all, shared fairly between callers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use astrabox_core::files::Digest;
use astrabox_core::internal::WeakMap;
use astrabox_core::net::Revision;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::failure::Failure;
use crate::lock::Locked;
use crate::source::http::Route;

/// Fetches at once. Each holds a socket, a thread and perhaps a temporary file.
const FETCHES: usize = 128;
/// Fetches at once for one caller, whose slow repositories must leave room for everyone else's.
const FETCHES_OF_A_CALLER: usize = 32;

pub(crate) struct InFlight {
    /// By repository, credential and what is wanted there, so that a small path never waits for a
    /// large one.
    sources: WeakMap<Digest, tokio::sync::Mutex<SharedResults>>,
    callers: WeakMap<String, Semaphore>,
    all: Arc<Semaphore>,
}

/// The right to fetch some sources of one repository, until it is dropped.
pub(super) struct FetchPermit {
    pub shared: OwnedMutexGuard<SharedResults>,
    _permits: [OwnedSemaphorePermit; 2],
}

/// What earlier fetches learned that isn't in the cache, for those who were waiting by then.
#[derive(Default)]
pub(super) struct SharedResults {
    pub pins: HashMap<Revision, SharedResult<Locked>>,
    /// By the source's key.
    pub failures: HashMap<String, SharedResult<Failure>>,
}

pub(super) struct SharedResult<T> {
    pub value: T,
    pub when: Instant,
    /// The way that it was learned over.
    pub route: Route,
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            sources: WeakMap::default(),
            callers: WeakMap::default(),
            all: Arc::new(Semaphore::new(FETCHES)),
        }
    }
}

impl InFlight {
    pub(super) async fn acquire(
        &self,
        sources: Digest,
        caller: &str,
    ) -> Result<FetchPermit, Failure> {
        let sources = self.sources.get_or_create(sources, tokio::sync::Mutex::default);
        let caller =
            self.callers.get_or_create(caller.to_owned(), || Semaphore::new(FETCHES_OF_A_CALLER));
        // Neither is held while the other is waited for. Otherwise a caller at their limit would
        // block a repository for everyone, or one slow repository would use up a caller's share.
        let (shared, callers_permit) = loop {
            let shared = sources.clone().lock_owned().await;
            if let Ok(permit) = caller.clone().try_acquire_owned() {
                break (shared, permit);
            }
            drop(shared);
            let permit = caller.clone().acquire_owned().await.map_err(Failure::internal)?;
            if let Ok(shared) = sources.clone().try_lock_owned() {
                break (shared, permit);
            }
        };
        let permit = self.all.clone().acquire_owned().await.map_err(Failure::internal)?;
        Ok(FetchPermit { shared, _permits: [callers_permit, permit] })
    }
}
