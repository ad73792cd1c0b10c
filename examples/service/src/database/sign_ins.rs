//! People's tokens, and the sign-ins that they have begun. Both are kept in the clear here; a real
//! platform encrypts them.

use std::time::{Duration, Instant, SystemTime};

use astrabox::BackendError;
use astrabox::files::Digest;
use astrabox::mcp::oauth::{PendingSignIn, SignInStore, TokenKey, TokenStore, Tokens};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::json;
use sqlx::{query, query_scalar};

use super::{Database, failed, timestamp};
use crate::settings::random_text;

/// How long the lock of a replica that was killed goes on holding.
const LEASE_TIME: Duration = Duration::from_secs(120);
/// How long a lock is waited for, and how often it is asked for meanwhile.
const WAIT_TIME: Duration = Duration::from_secs(30);
const POLL_TIME: Duration = Duration::from_millis(50);

/// A lock that is given back when this is dropped.
struct Lease {
    database: Database,
    holder: String,
}

impl Database {
    /// The URLs of the servers that a person is signed in to.
    pub(crate) async fn signed_in_servers(
        &self,
        person: &str,
    ) -> Result<Vec<String>, BackendError> {
        let sql = "SELECT server FROM tokens WHERE person = $1 ORDER BY server";
        query_scalar(sql).bind(person).fetch_all(&self.0).await.map_err(failed)
    }
}

#[async_trait]
impl TokenStore for Database {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BackendError> {
        let sql = "SELECT tokens FROM tokens WHERE person = $1 AND server = $2";
        let text =
            query_scalar(sql).bind(&key.person).bind(&key.server).fetch_optional(&self.0).await;
        parse(text.map_err(failed)?)
    }

    async fn save(&self, key: &TokenKey, tokens: Option<&Tokens>) -> Result<(), BackendError> {
        let replace = "INSERT INTO tokens VALUES ($1, $2, $3)
                       ON CONFLICT (person, server) DO UPDATE SET tokens = $3";
        let delete = "DELETE FROM tokens WHERE person = $1 AND server = $2";
        let write = match tokens {
            Some(tokens) => {
                query(replace).bind(&key.person).bind(&key.server).bind(json!(tokens).to_string())
            }
            None => query(delete).bind(&key.person).bind(&key.server),
        };
        write.execute(&self.0).await.map(drop).map_err(failed)
    }

    async fn lock(&self, key: &TokenKey) -> Result<Box<dyn Send>, BackendError> {
        let sql = "INSERT INTO leases VALUES ($1, $2, $3)
                   ON CONFLICT (name) DO UPDATE SET holder = $2, expires = $3 WHERE leases.expires < $4";
        let name = Digest::of_parts([&key.person, &key.server]).to_string();
        let lease = Lease {
            database: self.clone(),
            holder: random_text().map_err(BackendError::permanent)?,
        };
        let started = Instant::now();
        while started.elapsed() < WAIT_TIME {
            let now = SystemTime::now();
            let take = query(sql)
                .bind(&name)
                .bind(&lease.holder)
                .bind(timestamp(now + LEASE_TIME))
                .bind(timestamp(now));
            if take.execute(&self.0).await.map_err(failed)?.rows_affected() == 1 {
                return Ok(Box::new(lease));
            }
            tokio::time::sleep(POLL_TIME).await;
        }
        Err(BackendError::transient("another replica holds the tokens' lock"))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Database(pool) = self.database.clone();
        let give_back = query("DELETE FROM leases WHERE holder = $1").bind(self.holder.clone());
        // If this fails, the lease runs out.
        tokio::spawn(async move { give_back.execute(&pool).await });
    }
}

#[async_trait]
impl SignInStore for Database {
    async fn put(&self, sign_in: PendingSignIn) -> Result<(), BackendError> {
        let expire =
            query("DELETE FROM sign_ins WHERE expires < $1").bind(timestamp(SystemTime::now()));
        expire.execute(&self.0).await.map_err(failed)?;
        let insert = query("INSERT INTO sign_ins VALUES ($1, $2, $3)")
            .bind(sign_in.id())
            .bind(timestamp(sign_in.expires_at()))
            .bind(json!(sign_in).to_string());
        insert.execute(&self.0).await.map(drop).map_err(failed)
    }

    async fn take(&self, id: &str) -> Result<Option<PendingSignIn>, BackendError> {
        let take = query_scalar("DELETE FROM sign_ins WHERE id = $1 RETURNING sign_in").bind(id);
        parse(take.fetch_optional(&self.0).await.map_err(failed)?)
    }
}

/// The error quotes nothing, since the text holds secrets.
fn parse<T: DeserializeOwned>(text: Option<String>) -> Result<Option<T>, BackendError> {
    let parsed = text.map(|text| serde_json::from_str(&text)).transpose();
    parsed.map_err(|_| BackendError::permanent("a row of the database can't be read"))
}
