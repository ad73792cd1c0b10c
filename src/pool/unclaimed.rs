//! A sandbox that nobody has been handed yet. However it is let go of, it is destroyed.

use std::sync::Arc;

use astrabox_core::diagnostic::{BackendError, Code, Diagnostic, Pointer};
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Sandboxes;
use crate::Prepared;

pub(super) struct Unclaimed<S: Sandboxes> {
    /// `None` once it is claimed, or on its way to being destroyed.
    sandbox: Option<S::Sandbox>,
    sandboxes: Arc<S>,
    runtime: Handle,
}

impl<S: Sandboxes> Unclaimed<S> {
    pub(super) fn new(sandbox: S::Sandbox, sandboxes: Arc<S>) -> Self {
        Self { sandbox: Some(sandbox), sandboxes, runtime: Handle::current() }
    }

    /// Makes a sandbox. The embedder's `create` runs to its end even if this future is dropped,
    /// since a sandbox that is half made could never be destroyed.
    pub(super) async fn create(
        sandboxes: &Arc<S>,
        prepared: &Arc<Prepared>,
    ) -> Result<Self, Diagnostic> {
        let sandboxes = sandboxes.clone();
        let prepared = prepared.clone();
        let created = tokio::spawn(async move {
            let sandbox = sandboxes.create(&prepared).await?;
            Ok(Self::new(sandbox, sandboxes))
        });
        created.await.map_err(Diagnostic::internal)?.map_err(|error: BackendError| {
            error.to_diagnostic(Code::BackendUnavailable, &Pointer::ROOT, "a sandbox can't be made")
        })
    }

    /// Makes several side by side. If any fails, the others are destroyed.
    pub(super) async fn create_all(
        sandboxes: &Arc<S>,
        prepared: &Arc<Prepared>,
        count: usize,
    ) -> Result<Vec<Self>, Diagnostic> {
        let results = join_all((0..count).map(|_| Self::create(sandboxes, prepared))).await;
        let failure = results.iter().find_map(|result| result.as_ref().err()).cloned();
        let created = results.into_iter().flatten().collect();
        match failure {
            None => Ok(created),
            Some(failure) => {
                Self::destroy_all(created).await;
                Err(failure)
            }
        }
    }

    #[expect(
        clippy::expect_used,
        reason = "only this and `drop` take the sandbox, and both consume `self`"
    )]
    pub(super) fn claim(mut self) -> S::Sandbox {
        self.sandbox.take().expect("an unclaimed sandbox is present")
    }

    /// Destroys them side by side, and waits for that. It goes on if this future is dropped.
    pub(super) async fn destroy_all(all: Vec<Self>) {
        let tasks: Vec<_> =
            all.into_iter().filter_map(|mut unclaimed| unclaimed.start_destroying()).collect();
        join_all(tasks).await;
    }

    fn start_destroying(&mut self) -> Option<JoinHandle<()>> {
        let sandbox = self.sandbox.take()?;
        let sandboxes = self.sandboxes.clone();
        Some(self.runtime.spawn(async move { sandboxes.destroy(sandbox).await }))
    }
}

impl<S: Sandboxes> Drop for Unclaimed<S> {
    fn drop(&mut self) {
        self.start_destroying();
    }
}
