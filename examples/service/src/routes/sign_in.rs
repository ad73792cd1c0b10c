//! Signing in to an Agent's servers. Here a tenant is one person. A real platform has the person
//! from its own session, which a browser brings to the callback.

use astrabox::agent::{Origin, OriginKind};
use astrabox::diagnostic::{Invalid, Pointer};
use astrabox::mcp::Credential;
use astrabox::mcp::oauth::{Connection, OAuthError, SignIn};
use astrabox::{Code, Diagnostic, McpServer};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, Caller, Platform, homes};
use crate::problem::Problem;

/// An Agent's id, and its server's name.
type ServerPath = Path<(String, String)>;

#[derive(Deserialize)]
pub(super) struct ServerQuery {
    server: String,
}

pub(super) async fn begin(
    State(app): App,
    Extension(caller): Extension<Caller>,
    path: ServerPath,
) -> Result<Json<Value>, Problem> {
    let (_, connection) = connection(&app, &caller, path).await?;
    let page = connection.begin(&SignIn::new(&app.callback_url)).await.map_err(failed)?;
    Ok(Json(json!({ "url": page.as_str() })))
}

pub(super) async fn finish(
    State(app): App,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    let url = format!("{}?{}", app.callback_url, uri.query().unwrap_or_default());
    app.oauth.finish(&caller.tenant, &url).await.map_err(failed)?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn end(
    State(app): App,
    Extension(caller): Extension<Caller>,
    path: ServerPath,
) -> Result<Json<Value>, Problem> {
    let (_, connection) = connection(&app, &caller, path).await?;
    Ok(Json(json!({ "revocation": connection.sign_out().await.map_err(failed)? })))
}

/// A sign-in is the person's, for all their Agents, and outlasts them.
pub(super) async fn list(
    State(app): App,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Value>, Problem> {
    let servers = app.database.signed_in_servers(&caller.tenant).await;
    Ok(Json(json!({ "servers": servers.map_err(|error| failed(OAuthError::Store(error)))? })))
}

/// Signs out of a server by its URL, also if no Agent has it any more.
pub(super) async fn end_by_url(
    State(app): App,
    Extension(caller): Extension<Caller>,
    Query(ServerQuery { server: url }): Query<ServerQuery>,
) -> Result<Json<Value>, Problem> {
    let invalid = |why: Invalid| why.at(Code::InvalidRequest, &Pointer::ROOT);
    let origin = Origin::new(OriginKind::Own, Pointer::ROOT);
    let server =
        McpServer::http("server".parse().map_err(invalid)?, origin, url.parse().map_err(invalid)?);
    let connection = app.oauth.connection(&caller.tenant, &server, &caller.context.policy());
    let connection =
        connection.ok_or_else(|| Diagnostic::internal("a URL is a remote server's"))?;
    Ok(Json(json!({ "revocation": connection.sign_out().await.map_err(failed)? })))
}

/// Pings the server with the caller's sign-in, which is refreshed if it is due.
pub(super) async fn state(
    State(app): App,
    Extension(caller): Extension<Caller>,
    path: ServerPath,
) -> Result<Json<Value>, Problem> {
    let (server, connection) = connection(&app, &caller, path).await?;
    let sandbox = app.gateway.sandbox("check", caller.context.policy());
    sandbox.attach(&server, Credential::Connection(connection)).await?;
    Ok(Json(json!(sandbox.check(server.name.as_str()).await?)))
}

/// A plugin chooses its servers' URLs, so none of those gets the caller's sign-in.
async fn connection(
    app: &Platform,
    caller: &Caller,
    Path((id, name)): ServerPath,
) -> Result<(McpServer, Connection), Problem> {
    let prepared = homes::prepared(app, caller, &id).await?;
    let is_meant = |server: &&McpServer| {
        server.name.as_str() == name
            && server.platform.oauth.is_some()
            && server.origin.kind != OriginKind::Plugin
    };
    let found = prepared.gateway_servers().iter().find(is_meant).and_then(|server| {
        Some((
            server.clone(),
            app.oauth.connection(&caller.tenant, server, &caller.context.policy())?,
        ))
    });
    let message = "the Agent has no such server with `oauth`";
    Ok(found.ok_or_else(|| {
        Diagnostic::error(Code::NotFound, &Pointer::ROOT, message, "check its name")
    })?)
}

fn failed(error: OAuthError) -> Diagnostic {
    match error {
        OAuthError::Store(failure) => {
            failure.to_diagnostic(Code::BackendUnavailable, &Pointer::ROOT, "the database failed")
        }
        other => Diagnostic::error(
            Code::SignInFailed,
            &Pointer::ROOT,
            other.to_string(),
            "begin the sign-in again",
        ),
    }
}
