//! What the store holds for one Agent, as JSON.

use astrabox_core::agent::Agent;
use astrabox_core::diagnostic::{BackendError, Diagnostic, Diagnostics};
use astrabox_core::document::Document;
use astrabox_core::internal::parse_versioned;
use astrabox_skills::Lock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Extension, Saved, store_failed};

/// The newest format. Format 2 adds the lock and deleted Agents, and is written only for those. The
/// Agent and the lock have versions of their own.
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    /// `null` once the Agent is deleted. The record stays, so that no version is used twice.
    agent: Value,
    selected: Vec<Extension>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lock: Option<Value>,
    /// The earlier version to which this one only adds pins. An edit may be based on either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pins_version: Option<u64>,
}

impl Record {
    pub(super) fn of(saved: &Saved) -> Self {
        let lock = (saved.lock != Lock::default()).then(|| json!(saved.lock));
        let format = if lock.is_some() { FORMAT } else { 1 };
        Self {
            format,
            agent: json!(saved.agent),
            selected: saved.selected.clone(),
            lock,
            pins_version: None,
        }
    }

    pub(super) fn deleted() -> Self {
        Self {
            format: FORMAT,
            agent: Value::Null,
            selected: Vec::new(),
            lock: None,
            pins_version: None,
        }
    }

    pub(super) fn parse(id: &str, text: &str) -> Result<Self, Diagnostic> {
        parse_versioned(text.as_bytes(), FORMAT).map_err(|error| {
            store_failed(BackendError::permanent(format!("the record of `{id}` {error}")))
        })
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.agent.is_null()
    }

    pub(super) fn lock(&self) -> Result<Lock, Diagnostics> {
        self.lock
            .as_ref()
            .map_or_else(|| Ok(Lock::default()), |lock| Lock::parse(&Document::from_value(lock)))
    }

    pub(super) fn into_saved(self, version: u64) -> Result<Saved, Diagnostics> {
        Ok(Saved {
            version,
            lock: self.lock()?,
            agent: Agent::from_stored(self.agent)?,
            selected: self.selected,
        })
    }
}
