//! Preparing an Agent, always at its saved lock, and handing out its homes.

use std::sync::Arc;

use astrabox::store::Saved;
use astrabox::{Code, Diagnostics, Prepared};
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::http::{HeaderMap, HeaderName};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::agents::given_or_latest_version;
use super::{App, Caller, Platform, entity_tag, invalid_request};
use crate::problem::Problem;

/// How much of a tar is read at a time.
const TAR_CHUNK_BYTES: usize = 256 << 10;
const AGENT_VERSION: HeaderName = HeaderName::from_static("astrabox-agent-version");

pub(super) async fn claim(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let saved = pinned(&app, &caller, &id).await?;
    let claim = app
        .pool
        .claim(&caller.pool_key(&id), &saved.agent, &saved.context(&caller.context))
        .await?;
    let headers = [
        (CONTENT_TYPE, "application/x-tar".to_owned()),
        (ETAG, entity_tag(claim.prepared.fingerprint())),
        (AGENT_VERSION, saved.version.to_string()),
    ];
    let tar = tokio::fs::File::from_std(claim.sandbox);
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tar, TAR_CHUNK_BYTES))))
}

pub(super) async fn egress(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Problem> {
    Ok(Json(describe(&*prepared(&app, &caller, &id).await?)))
}

/// Moves the sources that the query names as `source`, or all of them.
pub(super) async fn reprepare(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    // A mistyped name mustn't move every source.
    if query.iter().any(|(key, _)| key != "source") {
        return Err(invalid_request("the only parameter is `source`", "correct its name").into());
    }
    let names: Vec<&str> = query.iter().map(|(_, name)| name.as_str()).collect();
    let based_on = given_or_latest_version(&caller, &id, &headers).await?;
    let (saved, update) = caller.agents.update(&id, based_on, &names, &caller.context).await?;
    let prepared = app
        .pool
        .reprepare(&caller.pool_key(&id), &saved.agent, &saved.context(&caller.context))
        .await?;
    let mut answer = describe(&prepared);
    answer["version"] = json!(saved.version);
    answer["moved"] = json!(update.moved);
    answer["changes"] = json!(update.changes);
    Ok(([(ETAG, entity_tag(saved.version))], Json(answer)))
}

pub(super) async fn warm(app: &Platform, caller: &Caller, id: &str) -> Result<(), Diagnostics> {
    let saved = pinned(app, caller, id).await?;
    app.pool.warm(&caller.pool_key(id), &saved.agent, &saved.context(&caller.context)).await
}

pub(super) async fn prepared(
    app: &Platform,
    caller: &Caller,
    id: &str,
) -> Result<Arc<Prepared>, Diagnostics> {
    let saved = pinned(app, caller, id).await?;
    app.pool.prepared(&caller.pool_key(id), &saved.agent, &saved.context(&caller.context)).await
}

/// Another replica may have deleted the Agent, whose homes then go from this one's pool too.
async fn pinned(app: &Platform, caller: &Caller, id: &str) -> Result<Saved, Diagnostics> {
    let saved = caller.agents.pinned(id, &caller.context).await;
    if saved.as_ref().is_err_and(|problems| problems.first_error_code() == Some(Code::NotFound)) {
        app.pool.remove(&caller.pool_key(id)).await;
    }
    saved
}

/// All that a sandbox needs besides its home.
fn describe(prepared: &Prepared) -> Value {
    json!({
        "fingerprint": prepared.fingerprint(),
        "egress": Vec::from_iter(prepared.egress().hosts()),
        "policy": prepared.effective_policy(),
        "sandbox": prepared.plan().sandbox,
        "lock": prepared.lock(),
        "diagnostics": prepared.warnings(),
    })
}
