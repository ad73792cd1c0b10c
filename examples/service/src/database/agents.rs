//! The Agent store.

use astrabox::store::StoredRecord;
use astrabox::{AgentStore, BackendError};
use async_trait::async_trait;
use sqlx::{query, query_as, query_scalar};

use super::{Database, failed};

/// One tenant's Agents. Every query names the tenant, so no id reaches another's.
pub(crate) struct TenantsAgents {
    pub database: Database,
    pub tenant: String,
}

#[async_trait]
impl AgentStore for TenantsAgents {
    async fn get(&self, id: &str) -> Result<Option<(u64, String)>, BackendError> {
        let row: Option<(i64, String)> =
            query_as("SELECT version, record FROM agents WHERE tenant = $1 AND id = $2")
                .bind(&self.tenant)
                .bind(id)
                .fetch_optional(&self.database.0)
                .await
                .map_err(failed)?;
        Ok(row.map(|(version, text)| (version.cast_unsigned(), text)))
    }

    async fn put(&self, id: &str, version: u64, text: &str) -> Result<bool, BackendError> {
        let sql = match version {
            1 => "INSERT INTO agents VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            _ => {
                "UPDATE agents SET version = $3, record = $4
                 WHERE tenant = $1 AND id = $2 AND version = $3 - 1"
            }
        };
        let write = query(sql).bind(&self.tenant).bind(id).bind(version.cast_signed()).bind(text);
        Ok(write.execute(&self.database.0).await.map_err(failed)?.rows_affected() == 1)
    }

    async fn ids(&self) -> Result<Vec<String>, BackendError> {
        let ids = query_scalar("SELECT id FROM agents WHERE tenant = $1").bind(&self.tenant);
        ids.fetch_all(&self.database.0).await.map_err(failed)
    }

    async fn page(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredRecord>, BackendError> {
        let sql = "SELECT id, version, record FROM agents WHERE tenant = $1 AND id > $2
                   ORDER BY id LIMIT $3";
        let rows: Vec<(String, i64, String)> = query_as(sql)
            .bind(&self.tenant)
            .bind(after.unwrap_or_default())
            .bind(i64::try_from(limit).unwrap_or(i64::MAX))
            .fetch_all(&self.database.0)
            .await
            .map_err(failed)?;
        let record = |(id, version, text): (_, i64, _)| StoredRecord {
            id,
            version: version.cast_unsigned(),
            text,
        };
        Ok(rows.into_iter().map(record).collect())
    }
}
