//! What a pool keeps under one key: a prepared Agent, and the sandboxes that are ready for it.

use std::sync::Arc;

use astrabox_core::files::Digest;
use astrabox_skills::Lock;
use parking_lot::Mutex;

use super::Sandboxes;
use super::unclaimed::Unclaimed;
use crate::{Context, Prepared};

pub(super) struct PoolEntry<S: Sandboxes> {
    stock: Mutex<Option<Stock<S>>>,
    /// Held while the stock is replaced.
    pub preparing: tokio::sync::Mutex<()>,
    /// Held while sandboxes are added to it.
    pub filling: tokio::sync::Mutex<()>,
}

/// One preparation of an Agent, and the sandboxes that were made from it.
pub(super) struct Stock<S: Sandboxes> {
    prepared: Arc<Prepared>,
    /// The commits that the pool resolved itself, as opposed to those of the context's lock.
    pub own_lock: Lock,
    pub ready: Vec<Unclaimed<S>>,
}

impl<S: Sandboxes> Stock<S> {
    pub(super) fn new(
        prepared: &Arc<Prepared>,
        context: &Context,
        ready: Vec<Unclaimed<S>>,
    ) -> Self {
        Self { prepared: prepared.clone(), own_lock: own_lock(prepared, context), ready }
    }
}

/// The commits of a preparation that didn't come from the context's lock.
pub(super) fn own_lock(prepared: &Prepared, context: &Context) -> Lock {
    prepared.lock().clone().without(&context.lock)
}

impl<S: Sandboxes> PoolEntry<S> {
    pub(super) fn new() -> Self {
        Self { stock: Mutex::new(None), preparing: Default::default(), filling: Default::default() }
    }

    pub(super) fn prepared(&self) -> Option<Arc<Prepared>> {
        self.stock.lock().as_ref().map(|stock| stock.prepared.clone())
    }

    /// What to make another sandbox from, if fewer than `size` are ready.
    pub(super) fn prepared_if_fewer_than(&self, size: usize) -> Option<Arc<Prepared>> {
        let stock = self.stock.lock();
        stock.as_ref().filter(|stock| stock.ready.len() < size).map(|stock| stock.prepared.clone())
    }

    pub(super) fn own_lock(&self) -> Lock {
        self.stock.lock().as_ref().map_or_else(Lock::default, |stock| stock.own_lock.clone())
    }

    pub(super) fn ready_count(&self) -> usize {
        self.stock.lock().as_ref().map_or(0, |stock| stock.ready.len())
    }

    /// Changes the stock, unless it has been replaced by one of another preparation.
    pub(super) fn with_stock_of<T>(
        &self,
        prepared: &Arc<Prepared>,
        change: impl FnOnce(&mut Stock<S>) -> T,
    ) -> Option<T> {
        let mut stock = self.stock.lock();
        stock.as_mut().filter(|stock| Arc::ptr_eq(&stock.prepared, prepared)).map(change)
    }

    /// Takes the ready sandboxes with their fingerprint, and leaves no stock.
    pub(super) fn take_stock(&self) -> Option<(Digest, Vec<Unclaimed<S>>)> {
        self.stock.lock().take().map(|stock| (stock.prepared.fingerprint(), stock.ready))
    }

    /// Replaces the stock, and destroys the sandboxes of the old one.
    pub(super) async fn replace(&self, stock: Option<Stock<S>>) {
        let old = std::mem::replace(&mut *self.stock.lock(), stock);
        if let Some(old) = old {
            Unclaimed::destroy_all(old.ready).await;
        }
    }
}
