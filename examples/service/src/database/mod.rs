//! The database, in SQLite or PostgreSQL. Every query is written once, in what both understand.

mod agents;
mod sign_ins;

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use astrabox::BackendError;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection, query_scalar, raw_sql};

pub(crate) use agents::TenantsAgents;

/// How long a request waits for a connection, and so for a database that is down.
const CONNECTION_TIME: Duration = Duration::from_secs(3);

/// Each takes the tables from one version to the next. A new database has version 0.
const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE agents (id TEXT PRIMARY KEY, version BIGINT NOT NULL, record TEXT NOT NULL);",
    "CREATE TABLE tenants_agents (
         tenant TEXT NOT NULL,
         id TEXT NOT NULL,
         version BIGINT NOT NULL,
         record TEXT NOT NULL,
         PRIMARY KEY (tenant, id)
     );
     INSERT INTO tenants_agents SELECT 'default', id, version, record FROM agents;
     DROP TABLE agents;
     ALTER TABLE tenants_agents RENAME TO agents;
     CREATE TABLE tokens (
         person TEXT NOT NULL,
         server TEXT NOT NULL,
         tokens TEXT NOT NULL,
         PRIMARY KEY (person, server)
     );
     CREATE TABLE sign_ins (id TEXT PRIMARY KEY, expires BIGINT NOT NULL, sign_in TEXT NOT NULL);
     CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires BIGINT NOT NULL);",
];

/// The only statements that differ: how one replica gets to migrate alone, and where the tables'
/// version is kept.
struct Engine {
    begin_alone: &'static str,
    read_version: &'static str,
    write_version: fn(usize) -> String,
}

const SQLITE: Engine = Engine {
    begin_alone: "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;",
    read_version: "PRAGMA user_version",
    write_version: |version| format!("PRAGMA user_version = {version}"),
};

const POSTGRESQL: Engine = Engine {
    begin_alone: "BEGIN;
                  DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('astrabox')); END $$;
                  CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL);",
    read_version: "SELECT COALESCE(MAX(version), 0) FROM migrations",
    write_version: |version| format!("INSERT INTO migrations VALUES ({version})"),
};

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Database(AnyPool);

impl Database {
    /// Connects, and brings the tables up to date.
    pub(crate) async fn open(url: &str) -> Result<Self, Box<dyn Error>> {
        sqlx::any::install_default_drivers();
        let engine = if url.starts_with("sqlite:") { SQLITE } else { POSTGRESQL };

        // A pool would try for a while, and then not say why it failed.
        let mut connection = AnyConnection::connect(url).await?;
        raw_sql(engine.begin_alone).execute(&mut connection).await?;
        let version: i64 = query_scalar(engine.read_version).fetch_one(&mut connection).await?;
        let version = usize::try_from(version)?;
        if version > MIGRATIONS.len() {
            return Err("it is from a newer release".into());
        }
        for (index, migration) in MIGRATIONS.into_iter().enumerate().skip(version) {
            raw_sql(migration).execute(&mut connection).await?;
            raw_sql(AssertSqlSafe((engine.write_version)(index + 1)))
                .execute(&mut connection)
                .await?;
        }
        raw_sql("COMMIT").execute(&mut connection).await?;
        connection.close().await?;
        Ok(Self(AnyPoolOptions::new().acquire_timeout(CONNECTION_TIME).connect_lazy(url)?))
    }

    pub(crate) async fn is_reachable(&self) -> bool {
        raw_sql("SELECT 1").execute(&self.0).await.is_ok()
    }

    /// The tenants that have Agents.
    pub(crate) async fn tenants(&self) -> Result<Vec<String>, BackendError> {
        query_scalar("SELECT DISTINCT tenant FROM agents").fetch_all(&self.0).await.map_err(failed)
    }
}

/// Every query here is a fixed one, so a failure is of the database, which may come back.
fn failed(error: sqlx::Error) -> BackendError {
    match error {
        sqlx::Error::PoolTimedOut => BackendError::transient("it is down, or too busy to answer"),
        error => BackendError::transient(error),
    }
}

/// Seconds since 1970.
fn timestamp(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed())
}
