//! Sandboxes that are prepared before anyone asks for one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use astrabox_core::{Agent, Code, Diagnostic, Diagnostics, Pointer};
use async_trait::async_trait;

use crate::{AstraBox, Context, Prepared};

/// How the embedder makes and ends its sandboxes.
#[async_trait]
pub trait Sandboxes: Send + Sync + 'static {
    /// A sandbox, or whatever else is prepared ahead, such as a home or an archive.
    type Sandbox: Send + 'static;

    /// Makes one with this plan applied. An error's text is shown.
    async fn create(&self, prepared: &Arc<Prepared>) -> Result<Self::Sandbox, String>;

    /// Ends one that was never handed out. By default it is just dropped.
    async fn destroy(&self, _sandbox: Self::Sandbox) {}
}

/// Keeps a few sandboxes ready for each Agent. Cheap to clone.
///
/// Each is handed out once. Every claim checks the Agent again, and gets a sandbox only if that was
/// made from the same Agent, profile, catalog entries and secrets' rules.
pub struct Pool<S: Sandboxes>(Arc<Shared<S>>);

struct Shared<S: Sandboxes> {
    astrabox: AstraBox,
    sandboxes: S,
    size: usize,
    shelves: Mutex<HashMap<String, Arc<Shelf<S::Sandbox>>>>,
}

/// What is ready for one Agent.
struct Shelf<T> {
    stock: Mutex<Option<(Arc<Prepared>, Vec<T>)>>,
    preparing: tokio::sync::Mutex<()>,
    filling: tokio::sync::Mutex<()>,
}

/// A sandbox that is now the caller's.
#[derive(Debug)]
#[non_exhaustive]
pub struct Claim<T> {
    /// The sandbox.
    pub sandbox: T,
    /// What it was made from.
    pub prepared: Arc<Prepared>,
    /// Whether it was ready, and not made for this claim.
    pub warm: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<S: Sandboxes> Clone for Pool<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Sandboxes> Pool<S> {
    /// A pool that keeps `size` sandboxes ready for each key that it is given.
    pub fn new(astrabox: AstraBox, sandboxes: S, size: usize) -> Self {
        Self(Arc::new(Shared { astrabox, sandboxes, size, shelves: Mutex::default() }))
    }

    /// What this Agent's sandboxes are made from. It fetches only if the Agent or its context has
    /// changed, and then ends the sandboxes that are outdated. Branches stay where they were.
    pub async fn prepared(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Arc<Prepared>, Diagnostics> {
        let (shelf, wanted) =
            (self.shelf(key), self.0.astrabox.recheck(agent, context).await?.input_fingerprint());
        let current = || {
            lock(&shelf.stock)
                .as_ref()
                .map(|(prepared, _)| prepared.clone())
                .filter(|each| each.input_fingerprint() == wanted)
        };
        if let Some(prepared) = current() {
            return Ok(prepared);
        }
        let _turn = shelf.preparing.lock().await;
        if let Some(prepared) = current() {
            return Ok(prepared);
        }
        let prepared = Arc::new(self.0.astrabox.prepare(agent, context).await?);
        self.restock(&shelf, Some((prepared.clone(), Vec::new()))).await;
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
        Ok(self.fill(&self.shelf(key)).await?)
    }

    /// Hands out a sandbox, made on the spot if none is ready. Another is made in the background.
    pub async fn claim(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Claim<S::Sandbox>, Diagnostics> {
        let (prepared, shelf) = (self.prepared(key, agent, context).await?, self.shelf(key));
        let ready = lock(&shelf.stock)
            .as_mut()
            .filter(|(stocked, _)| Arc::ptr_eq(stocked, &prepared))
            .and_then(|(_, ready)| ready.pop());
        let warm = ready.is_some();
        let sandbox = match ready {
            Some(sandbox) => sandbox,
            None => self.create(&prepared).await?,
        };
        let pool = self.clone();
        // If this fails, so will the next claim, which says why.
        tokio::spawn(async move { pool.fill(&shelf).await });
        Ok(Claim { sandbox, prepared, warm })
    }

    /// Resolves branches again, and if anything moved replaces the sandboxes that nobody has
    /// claimed. Pinned commits stay, and so do those in the context's lock. After a failure, what was ready still is.
    pub async fn reprepare(
        &self,
        key: &str,
        agent: &Agent,
        context: &Context,
    ) -> Result<Arc<Prepared>, Diagnostics> {
        let shelf = self.shelf(key);
        let _turn = shelf.preparing.lock().await;
        let prepared = Arc::new(self.0.astrabox.prepare(agent, context).await?);
        let stocked = lock(&shelf.stock).as_ref().map(|(stocked, _)| stocked.clone());
        if let Some(same) =
            stocked.filter(|stocked| stocked.fingerprint() == prepared.fingerprint())
        {
            self.fill(&shelf).await?;
            return Ok(same);
        }
        let made =
            futures_util::future::join_all((0..self.0.size).map(|_| self.create(&prepared))).await;
        let failure = made.iter().find_map(|each| each.as_ref().err()).cloned();
        let made = made.into_iter().flatten().collect();
        match failure {
            Some(failure) => {
                self.destroy(made).await;
                Err(failure.into())
            }
            None => {
                self.restock(&shelf, Some((prepared.clone(), made))).await;
                Ok(prepared)
            }
        }
    }

    /// How many sandboxes are ready under a key.
    pub fn ready(&self, key: &str) -> usize {
        let shelf = lock(&self.0.shelves).get(key).cloned();
        shelf
            .and_then(|shelf| lock(&shelf.stock).as_ref().map(|(_, ready)| ready.len()))
            .unwrap_or(0)
    }

    /// Ends what is ready under a key, and forgets it.
    pub async fn remove(&self, key: &str) {
        let Some(shelf) = lock(&self.0.shelves).remove(key) else { return };
        let _turn = shelf.preparing.lock().await;
        self.restock(&shelf, None).await;
    }

    fn shelf(&self, key: &str) -> Arc<Shelf<S::Sandbox>> {
        let new = || {
            Arc::new(Shelf {
                stock: Mutex::new(None),
                preparing: Default::default(),
                filling: Default::default(),
            })
        };
        lock(&self.0.shelves).entry(key.to_owned()).or_insert_with(new).clone()
    }

    async fn restock(
        &self,
        shelf: &Shelf<S::Sandbox>,
        stock: Option<(Arc<Prepared>, Vec<S::Sandbox>)>,
    ) {
        let old = std::mem::replace(&mut *lock(&shelf.stock), stock);
        self.destroy(old.map(|(_, ready)| ready).unwrap_or_default()).await;
    }

    async fn fill(&self, shelf: &Shelf<S::Sandbox>) -> Result<(), Diagnostic> {
        let _turn = shelf.filling.lock().await;
        let short = || {
            lock(&shelf.stock)
                .as_ref()
                .filter(|(_, ready)| ready.len() < self.0.size)
                .map(|(prepared, _)| prepared.clone())
        };
        while let Some(prepared) = short() {
            let mut made = vec![self.create(&prepared).await?];
            if let Some((_, ready)) =
                lock(&shelf.stock).as_mut().filter(|(stocked, _)| Arc::ptr_eq(stocked, &prepared))
            {
                ready.append(&mut made);
            }
            // It was outdated while it was being made.
            self.destroy(made).await;
        }
        Ok(())
    }

    async fn create(&self, prepared: &Arc<Prepared>) -> Result<S::Sandbox, Diagnostic> {
        self.0.sandboxes.create(prepared).await.map_err(|why| {
            Diagnostic::error(
                Code::BackendUnavailable,
                &Pointer::ROOT,
                format!("a sandbox can't be made: {why}"),
                "try again later",
            )
            .with_retry(true)
        })
    }

    async fn destroy(&self, sandboxes: Vec<S::Sandbox>) {
        futures_util::future::join_all(
            sandboxes.into_iter().map(|each| self.0.sandboxes.destroy(each)),
        )
        .await;
    }
}
