//! Saved Agents, with versions.

mod backend;
mod extension;
mod record;
mod versions;

use std::fmt;
use std::sync::Arc;

use astrabox_core::agent::Agent;
use astrabox_core::diagnostic::{BackendError, Code, Diagnostic, Diagnostics, Pointer};
use astrabox_skills::Lock;
use serde::Serialize;

use crate::catalog::{Catalog, Entries};
use crate::{AstraBox, Context};
pub use backend::{AgentStore, MemoryAgentStore, StoredRecord};
pub use extension::Extension;
use record::Record;

/// How many records are read at once to look through all of them.
const AUDIT_PAGE: usize = 256;

/// The rules around an [`AgentStore`]: only a checked Agent is saved, with the pins of its sources,
/// and never over a newer one. Cheap to make and to clone.
#[derive(Clone)]
pub struct Agents {
    astrabox: AstraBox,
    store: Arc<dyn AgentStore>,
}

/// An Agent as it was saved.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Saved {
    /// Each change of the Agent, or of its pins, adds one.
    pub version: u64,
    /// The Agent, in its normal form.
    pub agent: Agent,
    /// What the Agent's selection stood for when it was saved. Once the catalog is gone, this is
    /// all that can be shown of it.
    pub selected: Vec<Extension>,
    /// Where this version's sources stand.
    pub lock: Lock,
}

/// Some Agents, in the order of their ids.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Each Agent's id, with its latest version or the reason why that can't be read.
    pub agents: Vec<(String, Result<Saved, Diagnostics>)>,
    /// What to ask for the next page after. `None` on the last.
    pub next: Option<String>,
}

impl Saved {
    /// This context with the version's lock. Under it, every replica prepares the same bytes.
    pub fn context(&self, context: &Context) -> Context {
        context.clone().lock(context.lock.clone().with(&self.lock))
    }
}

impl Agents {
    /// The Agents in a store.
    pub fn new(astrabox: AstraBox, store: Arc<dyn AgentStore>) -> Self {
        Self { astrabox, store }
    }

    /// The latest version of an Agent, to show. To prepare it, ask for it [`pinned`](Self::pinned).
    pub async fn load(&self, id: &str) -> Result<Saved, Diagnostics> {
        let latest = self.existing(id).await?;
        latest.record.into_saved(latest.version)
    }

    /// Up to `limit` Agents whose ids come after this one, or from the start.
    pub async fn list(&self, after: Option<&str>, limit: usize) -> Result<Page, Diagnostics> {
        let mut page = Page { agents: Vec::new(), next: after.map(str::to_owned) };
        let limit = limit.max(1);
        while page.agents.len() < limit {
            let wanted = limit - page.agents.len();
            let records =
                self.store.page(page.next.as_deref(), wanted).await.map_err(store_failed)?;
            page.next =
                records.last().filter(|_| records.len() >= wanted).map(|last| last.id.clone());
            for StoredRecord { id, version, text } in records {
                match Record::parse(&id, &text) {
                    Ok(record) if record.is_deleted() => {}
                    Ok(record) => page.agents.push((id, record.into_saved(version))),
                    Err(problem) => page.agents.push((id, Err(problem.into()))),
                }
            }
            if page.next.is_none() {
                break;
            }
        }
        Ok(page)
    }

    /// An Agent's own extensions, and then those that it selects as the catalog has them now.
    ///
    /// One that the catalog doesn't give is shown as it was saved, and is not `available`. So it is
    /// while the catalog fails, which is logged.
    pub async fn inspect(&self, saved: &Saved, context: &Context) -> Vec<Extension> {
        let entries = self.entries(&saved.agent, context).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "an Agent's selection is shown as it was saved");
            Entries::default()
        });
        let current = extension::selected(&saved.agent, &entries);
        let mut extensions = extension::own(&saved.agent, context);
        for old in &saved.selected {
            let new = current.iter().find(|new| new.kind == old.kind && new.name == old.name);
            extensions.push(match new {
                Some(new) if new.available => new.clone(),
                _ => Extension { available: false, ..old.clone() },
            });
        }
        extensions
    }

    /// The Agents that can't run since they select from a catalog that this deployment doesn't
    /// have. Call it at start-up, and log them.
    ///
    /// Fails if any Agent can't be read, since that one may be among them. The others that can't
    /// run are then warnings beside the errors.
    pub async fn audit(&self) -> Result<Vec<(String, Saved)>, Diagnostics> {
        let mut without_catalog = Vec::new();
        let mut problems = Diagnostics::new();
        let mut after = None;
        loop {
            let Page { agents, next } = self.list(after.as_deref(), AUDIT_PAGE).await?;
            for (id, saved) in agents {
                match saved {
                    Ok(saved) if self.lacks_catalog_of(&saved.agent) => {
                        problems.push(catalog_missing(&id));
                        without_catalog.push((id, saved));
                    }
                    Ok(_) => {}
                    Err(failure) => problems.push(not_audited(&id, failure)),
                }
            }
            if next.is_none() {
                return problems.into_result(without_catalog);
            }
            after = next;
        }
    }

    fn provider(&self) -> Option<&str> {
        self.astrabox.catalog().map(Catalog::name)
    }

    fn lacks_catalog_of(&self, agent: &Agent) -> bool {
        !agent.catalog.is_empty() && agent.catalog.provider.as_deref() != self.provider()
    }

    /// The catalog's entries, if the Agent selects from this deployment's catalog.
    async fn entries(&self, agent: &Agent, context: &Context) -> Result<Entries, Diagnostic> {
        if agent.catalog.is_empty() || self.lacks_catalog_of(agent) {
            return Ok(Entries::default());
        }
        self.astrabox.catalog_entries(context).await
    }
}

impl fmt::Debug for Agents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agents").field("astrabox", &self.astrabox).finish_non_exhaustive()
    }
}

fn store_failed(error: BackendError) -> Diagnostic {
    error.to_diagnostic(Code::BackendUnavailable, &Pointer::ROOT, "the Agent store failed")
}

fn not_found(id: &str) -> Diagnostic {
    Diagnostic::error(
        Code::NotFound,
        &Pointer::ROOT,
        format!("there is no Agent `{id}`"),
        "check its id",
    )
}

fn catalog_missing(id: &str) -> Diagnostic {
    let message =
        format!("the Agent `{id}` selects from a catalog that this deployment doesn't have");
    let help = "empty its selection, or bring the catalog back";
    Diagnostic::warning(Code::ExtensionCatalogDisabled, &Pointer::ROOT, message, help)
}

fn not_audited(id: &str, failure: Diagnostics) -> Diagnostic {
    let first = &failure[0];
    let message = format!("the Agent `{id}` can't be audited: {}", first.message);
    Diagnostic::error(first.code, &Pointer::ROOT, message, &first.help)
        .with_retry(first.retryable == Some(true))
        .with_source(failure)
}
