//! Where saved Agents are kept.

use std::collections::BTreeMap;

use astrabox_core::diagnostic::BackendError;
use async_trait::async_trait;
use parking_lot::Mutex;

/// Keeps records of text, each with a version. [`Agents`](super::Agents) puts the rules around it.
///
/// Deleting an Agent puts a record that holds nothing, so no record is ever removed.
#[async_trait]
pub trait AgentStore: Send + Sync {
    /// A record's version and text.
    async fn get(&self, id: &str) -> Result<Option<(u64, String)>, BackendError>;

    /// Stores `text` as `version`, if the stored version is one less; an absent record's is 0.
    /// Says whether it did. The comparison and the write must be one atomic step.
    async fn put(&self, id: &str, version: u64, text: &str) -> Result<bool, BackendError>;

    /// Every record's id.
    async fn ids(&self) -> Result<Vec<String>, BackendError>;

    /// The first `limit` records, in the order of their ids, of those after an id. By default this
    /// reads all the ids and then each record; a database does it in one query.
    async fn page(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredRecord>, BackendError> {
        let mut ids = self.ids().await?;
        ids.retain(|id| after.is_none_or(|after| id.as_str() > after));
        ids.sort();
        let mut records = Vec::new();
        for id in ids {
            if records.len() == limit {
                break;
            }
            if let Some((version, text)) = self.get(&id).await? {
                records.push(StoredRecord { id, version, text });
            }
        }
        Ok(records)
    }
}

/// One record of an [`AgentStore`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    /// The Agent's id.
    pub id: String,
    /// The version that was last put.
    pub version: u64,
    /// The text that was last put.
    pub text: String,
}

/// Keeps records until the process ends.
#[derive(Debug, Default)]
pub struct MemoryAgentStore(Mutex<BTreeMap<String, (u64, String)>>);

#[async_trait]
impl AgentStore for MemoryAgentStore {
    async fn get(&self, id: &str) -> Result<Option<(u64, String)>, BackendError> {
        Ok(self.0.lock().get(id).cloned())
    }

    async fn put(&self, id: &str, version: u64, text: &str) -> Result<bool, BackendError> {
        let mut records = self.0.lock();
        let stored_version = records.get(id).map_or(0, |(version, _)| *version);
        if version != stored_version + 1 {
            return Ok(false);
        }
        records.insert(id.to_owned(), (version, text.to_owned()));
        Ok(true)
    }

    async fn ids(&self) -> Result<Vec<String>, BackendError> {
        Ok(self.0.lock().keys().cloned().collect())
    }
}
