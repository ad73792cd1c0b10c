//! Sandboxes that outlive a process: those that a pool gives up when it stops, and those that it
//! takes over when it starts.

use std::sync::Arc;

use astrabox_core::diagnostic::Diagnostic;
use astrabox_core::files::Digest;

use super::unclaimed::Unclaimed;
use super::{Pool, Sandboxes};
use crate::Prepared;

impl<S: Sandboxes> Pool<S> {
    /// Takes over sandboxes that were made earlier and never claimed, each with the
    /// [`fingerprint`](Prepared::fingerprint) that it was made from. Where the pool would make one
    /// of that fingerprint, it uses these first. Call it within a tokio runtime.
    ///
    /// Adopt none that was handed out, nor one that another process may still hand out.
    pub fn adopt(&self, sandboxes: impl IntoIterator<Item = (Digest, S::Sandbox)>) {
        for (fingerprint, sandbox) in sandboxes {
            let sandbox = Unclaimed::new(sandbox, self.0.sandboxes.clone());
            self.0.adopted.lock().entry(fingerprint).or_default().push(sandbox);
        }
    }

    /// Destroys the adopted sandboxes that no Agent has needed. Call it once the Agents are warm.
    pub async fn destroy_unmatched(&self) {
        let unmatched = std::mem::take(&mut *self.0.adopted.lock());
        Unclaimed::destroy_all(unmatched.into_values().flatten().collect()).await;
    }

    /// Empties the pool without destroying its sandboxes, for the next process to
    /// [`adopt`](Self::adopt). It first waits for those that are being made.
    pub async fn release(&self) -> Vec<(Digest, S::Sandbox)> {
        let entries = std::mem::take(&mut *self.0.entries.lock());
        let mut released = Vec::new();
        for entry in entries.into_values() {
            let _preparing = entry.preparing.lock().await;
            let _filling = entry.filling.lock().await;
            released.extend(entry.take_stock());
        }
        released.extend(std::mem::take(&mut *self.0.adopted.lock()));
        let with_fingerprint = |(fingerprint, sandboxes): (Digest, Vec<Unclaimed<S>>)| {
            sandboxes.into_iter().map(move |sandbox| (fingerprint, sandbox.claim()))
        };
        released.into_iter().flat_map(with_fingerprint).collect()
    }

    pub(super) fn take_adopted(&self, prepared: &Prepared) -> Option<Unclaimed<S>> {
        let mut adopted = self.0.adopted.lock();
        if adopted.is_empty() {
            return None;
        }
        adopted.get_mut(&prepared.fingerprint())?.pop()
    }

    pub(super) async fn adopted_or_new(
        &self,
        prepared: &Arc<Prepared>,
    ) -> Result<Unclaimed<S>, Diagnostic> {
        match self.take_adopted(prepared) {
            Some(sandbox) => Ok(sandbox),
            None => Unclaimed::create(&self.0.sandboxes, prepared).await,
        }
    }
}
