//! One stream of events that says who did what: saves, fetches, applies, claims, the gateway's
//! calls and the proxy's decisions.
//!
//! An event names secrets and tools. It never holds a secret's value, a tool's arguments or result,
//! or a request's path, headers or body. Each is also a `tracing` event at the level `INFO`.
//!
//! ```
//! use astrabox_core::audit::Audit;
//!
//! // Give a clone to the `AstraBox`, the gateway and the proxy.
//! let audit = Audit::new(|event| println!("{}", serde_json::json!(event)));
//! ```

mod event;
pub(crate) mod recorder;
mod text;

use std::fmt;
use std::sync::Arc;

pub use event::{Activity, CallOutcome, Decision, Event, FetchedFrom, SaveKind};

type Receiver = dyn Fn(&Event) + Send + Sync;

/// Where events go. Cheap to clone. By default they go only to `tracing`.
#[derive(Clone, Default)]
pub struct Audit(Option<Arc<Receiver>>);

impl Audit {
    /// Gives each event to this function, on the thread that did the work. It must not block.
    pub fn new(receive: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(receive)))
    }
}

impl fmt::Debug for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audit").finish_non_exhaustive()
    }
}
