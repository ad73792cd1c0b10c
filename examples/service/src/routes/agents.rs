//! Saving, showing, listing and deleting Agents.

use astrabox::{Agent, Diagnostic, Diagnostics, Document};
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, ETAG, IF_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, Caller, entity_tag, homes, invalid_request};
use crate::problem::Problem;

/// Bytes in the id of a new Agent. PostgreSQL indexes no key much above 2 KiB.
const ID_BYTES: usize = 256;
/// Agents on a page if the request doesn't say, and at most.
const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;

#[derive(Deserialize)]
pub(super) struct PageQuery {
    after: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn save(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse, Problem> {
    let based_on = version_in(&headers)?;
    if based_on.is_none() && id.len() > ID_BYTES {
        return Err(
            invalid_request(&format!("an id has at most {ID_BYTES} bytes"), "shorten it").into()
        );
    }
    let document = if is_yaml(&headers) { Document::yaml(body) } else { Document::json(body) };
    if Agent::read(&document, None)
        .is_ok_and(|(agent, problems)| agent.program.is_empty() && !problems.has_errors())
    {
        return Err(invalid_request("a home is for one program", "add `program`").into());
    }
    let (version, checked) = caller.agents.save(&id, based_on, &document, &caller.context).await?;

    let status = if based_on.is_none() { StatusCode::CREATED } else { StatusCode::OK };
    let answer =
        json!({ "version": version, "agent": *checked, "diagnostics": checked.warnings() });
    // If this fails, so will the first claim, which says why.
    tokio::spawn(async move { homes::warm(&app, &caller, &id).await });
    Ok((status, [(ETAG, entity_tag(version))], Json(answer)))
}

pub(super) async fn inspect(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let saved = caller.agents.load(&id).await?;
    let answer = json!({
        "version": saved.version,
        "agent": saved.agent,
        "lock": saved.lock,
        "extensions": caller.agents.inspect(&saved, &caller.context).await,
        "ready": app.pool.ready(&caller.pool_key(&id)),
    });
    Ok(([(ETAG, entity_tag(saved.version))], Json(answer)))
}

pub(super) async fn list(
    Extension(caller): Extension<Caller>,
    Query(PageQuery { after, limit }): Query<PageQuery>,
) -> Result<Json<Value>, Problem> {
    let page =
        caller.agents.list(after.as_deref(), limit.unwrap_or(USUAL_PAGE).min(LARGEST_PAGE)).await?;
    let mut agents = Vec::new();
    for (id, saved) in page.agents {
        agents.push(match saved {
            Ok(saved) => {
                json!({ "id": id, "version": saved.version, "program": saved.agent.program })
            }
            Err(problems) => json!({ "id": id, "diagnostics": problems }),
        });
    }
    Ok(Json(json!({ "agents": agents, "next": page.next })))
}

pub(super) async fn delete(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    let based_on = given_or_latest_version(&caller, &id, &headers).await?;
    caller.agents.delete(&id, based_on, &caller.context).await?;
    app.pool.remove(&caller.pool_key(&id)).await;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn given_or_latest_version(
    caller: &Caller,
    id: &str,
    headers: &HeaderMap,
) -> Result<u64, Diagnostics> {
    match version_in(headers)? {
        Some(version) => Ok(version),
        None => Ok(caller.agents.load(id).await?.version),
    }
}

/// The Agent's version in `If-Match`, as this service gave it out.
fn version_in(headers: &HeaderMap) -> Result<Option<u64>, Diagnostic> {
    let Some(tag) = headers.get(IF_MATCH) else { return Ok(None) };
    match tag.to_str().map(|tag| tag.trim_matches('"').parse()) {
        Ok(Ok(version)) if version > 0 => Ok(Some(version)),
        _ => {
            Err(invalid_request("`If-Match` is no version", "send the `ETag` that you were given"))
        }
    }
}

fn is_yaml(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    media_type.is_some_and(|media_type| media_type.contains("yaml"))
}
