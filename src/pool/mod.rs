//! Sandboxes that are prepared before anyone asks for one.

mod adopted;
mod entry;
mod unclaimed;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use astrabox_core::agent::Agent;
use astrabox_core::audit::Activity;
use astrabox_core::diagnostic::{BackendError, Diagnostic, Diagnostics};
use astrabox_core::files::Digest;
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{AstraBox, Context, Prepared};
use entry::{PoolEntry, Stock, own_lock};
use unclaimed::Unclaimed;

/// How the embedder makes and ends its sandboxes.
#[async_trait]
pub trait Sandboxes: Send + Sync + 'static {
    /// A sandbox, or whatever else is prepared ahead, such as a home or an archive.
    type Sandbox: Send + 'static;

    /// Makes a sandbox with this plan applied. Run the plan's
    /// [`commands`](crate::program::SandboxSetup::commands) in it here, so that its servers'
    /// packages are fetched while it waits.
    async fn create(&self, prepared: &Arc<Prepared>) -> Result<Self::Sandbox, BackendError>;

    /// Ends a sandbox that was never handed out. By default it is just dropped.
    async fn destroy(&self, _sandbox: Self::Sandbox) {}
}

/// Keeps a few sandboxes ready for each Agent. Cheap to clone.
///
/// Each is handed out once. Every claim checks the Agent again, and gets a sandbox only if that was
/// made from the same Agent, profile, catalog entries, secrets' rules and git credentials.
///
/// Any call may be cancelled: a sandbox that was made and is not handed out is destroyed.
pub struct Pool<S: Sandboxes>(Arc<Shared<S>>);

struct Shared<S: Sandboxes> {
    astrabox: AstraBox,
    sandboxes: Arc<S>,
    size: usize,
    entries: Mutex<HashMap<String, Arc<PoolEntry<S>>>>,
    /// Sandboxes of an earlier process that no key has taken yet, by their fingerprints.
    adopted: Mutex<HashMap<Digest, Vec<Unclaimed<S>>>>,
}

/// A sandbox that is now the caller's.
#[derive(Debug)]
#[non_exhaustive]
pub struct Claim<T> {
    /// The sandbox, which is the caller's to destroy.
    pub sandbox: T,
    /// What the sandbox was made from.
    pub prepared: Arc<Prepared>,
    /// Whether the sandbox was ready, and not made for this claim.
    pub warm: bool,
}

impl<S: Sandboxes> Clone for Pool<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Sandboxes> Pool<S> {
    /// A pool that keeps `size` sandboxes ready for each key that it is given.
    pub fn new(astrabox: AstraBox, sandboxes: S, size: usize) -> Self {
        Self(Arc::new(Shared {
            astrabox,
            sandboxes: Arc::new(sandboxes),
            size,
            entries: Mutex::default(),
            adopted: Mutex::default(),
        }))
    }

    /// Returns the prepared Agent that its sandboxes are made from. It prepares again only if the
    /// Agent or its context has changed, and then ends the sandboxes that are outdated. Even then,
    /// a branch that the Agent still names stays where it was, until
    /// [`reprepare`](Self::reprepare).
    pub async fn prepared(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Arc<Prepared>, Diagnostics> {
        let wanted = self.0.astrabox.allowed_inputs(agent, context).await?;
        let entry = self.entry(key);
        let current = async || {
            let prepared = entry.prepared()?;
            self.0.astrabox.is_current(&prepared, wanted).await.then_some(prepared)
        };
        if let Some(prepared) = current().await {
            return Ok(prepared);
        }
        let _guard = entry.preparing.lock().await;
        if let Some(prepared) = current().await {
            return Ok(prepared);
        }
        let context = Context { pool_lock: entry.own_lock(), ..for_any_sandbox(context) };
        let prepared = Arc::new(self.0.astrabox.prepare(agent, &context).await?);
        entry.replace(Some(Stock::new(&prepared, &context, Vec::new()))).await;
        Ok(prepared)
    }

    /// Makes this Agent's sandboxes, and returns once they are all ready.
    pub async fn warm(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<(), Diagnostics> {
        self.prepared(key, agent, context).await?;
        Ok(self.fill(&self.entry(key)).await?)
    }

    /// Hands out a sandbox, made on the spot if none is ready. Another is made in the background.
    pub async fn claim(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Claim<S::Sandbox>, Diagnostics> {
        let started = Instant::now();
        let claim = self.hand_out(key, agent, context).await;
        self.0.astrabox.recorder(context).record(|| Activity::Claim {
            key: key.to_owned(),
            warm: claim.as_ref().is_ok_and(|claim| claim.warm),
            elapsed: started.elapsed(),
            error: claim.as_ref().err().and_then(Diagnostics::first_error_code),
        });
        claim
    }

    async fn hand_out(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Claim<S::Sandbox>, Diagnostics> {
        let prepared = self.prepared(key, agent, context).await?;
        let entry = self.entry(key);
        let ready = entry.with_stock_of(&prepared, |stock| stock.ready.pop()).flatten();
        let ready = ready.or_else(|| self.take_adopted(&prepared));
        let warm = ready.is_some();
        let sandbox = match ready {
            Some(sandbox) => sandbox,
            None => Unclaimed::create(&self.0.sandboxes, &prepared).await?,
        };
        let pool = self.clone();
        tokio::spawn(async move {
            if let Err(error) = pool.fill(&entry).await {
                tracing::warn!(%error, "the pool can't be filled");
            }
        });
        Ok(Claim { sandbox: sandbox.claim(), prepared, warm })
    }

    /// Resolves branches again, and if anything moved replaces the sandboxes that nobody has
    /// claimed. Pinned commits stay, and so do those in the context's lock. After a failure, what
    /// was ready still is.
    pub async fn reprepare(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Arc<Prepared>, Diagnostics> {
        let entry = self.entry(key);
        let _guard = entry.preparing.lock().await;
        let prepared = Arc::new(self.0.astrabox.prepare(agent, &for_any_sandbox(context)).await?);
        if let Some(old) = entry.prepared()
            && old.fingerprint() == prepared.fingerprint()
            && self.0.astrabox.is_current(&old, prepared.input_fingerprint()).await
        {
            // A branch may have moved without changing any file of the Agent's.
            entry.with_stock_of(&old, |stock| stock.own_lock = own_lock(&prepared, context));
            self.fill(&entry).await?;
            return Ok(old);
        }
        let created = Unclaimed::create_all(&self.0.sandboxes, &prepared, self.0.size).await?;
        entry.replace(Some(Stock::new(&prepared, context, created))).await;
        Ok(prepared)
    }

    /// How many sandboxes are ready under a key.
    pub fn ready(&self, key: &str) -> usize {
        self.0.entries.lock().get(key).map_or(0, |entry| entry.ready_count())
    }

    /// Ends what is ready under a key, and forgets it.
    pub async fn remove(&self, key: &str) {
        let Some(entry) = self.0.entries.lock().remove(key) else { return };
        let _guard = entry.preparing.lock().await;
        entry.replace(None).await;
    }

    fn entry(&self, key: &str) -> Arc<PoolEntry<S>> {
        let mut entries = self.0.entries.lock();
        entries.entry(key.to_owned()).or_insert_with(|| Arc::new(PoolEntry::new())).clone()
    }

    /// Makes sandboxes, one at a time, until enough are ready.
    async fn fill(&self, entry: &PoolEntry<S>) -> Result<(), Diagnostic> {
        let _guard = entry.filling.lock().await;
        while let Some(prepared) = entry.prepared_if_fewer_than(self.0.size) {
            let mut created = vec![self.adopted_or_new(&prepared).await?];
            entry.with_stock_of(&prepared, |stock| stock.ready.append(&mut created));
            // If it is still here, it was outdated while it was being made.
            Unclaimed::destroy_all(created).await;
        }
        Ok(())
    }
}

/// What is prepared serves many sandboxes, and not just the one that a claim names.
fn for_any_sandbox(context: &Context) -> Context {
    Context { sandbox: None, ..context.clone() }
}

impl<S: Sandboxes> fmt::Debug for Pool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &self.0.size).finish_non_exhaustive()
    }
}
