//! The HTTP API, and who is calling it.

mod agents;
mod homes;
mod sign_in;

use std::sync::Arc;

use astrabox::diagnostic::Pointer;
use astrabox::mcp::gateway::Gateway;
use astrabox::mcp::oauth::OAuth;
use astrabox::{Agents, AstraBox, Code, Context, Diagnostic, Pool, limits};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use crate::database::{Database, TenantsAgents};
use crate::events::Events;
use crate::homes::Archives;
use crate::problem::{self, Problem};
use crate::tenants::Tenants;

/// What all requests share.
pub(crate) struct Platform {
    pub astrabox: AstraBox,
    pub database: Database,
    pub pool: Pool<Archives>,
    pub oauth: OAuth,
    pub gateway: Gateway,
    pub tenants: Arc<Tenants>,
    pub events: Arc<Events>,
    /// The profile and the gateway's URL. A real platform has a profile for each tenant.
    pub context: Context,
    pub callback_url: String,
}

/// The tenant of one request, and all that is theirs. A handler reaches nothing in any other way.
#[derive(Clone)]
pub(crate) struct Caller {
    pub tenant: String,
    pub agents: Agents,
    pub context: Context,
}

type App = State<Arc<Platform>>;

impl Platform {
    pub(crate) fn caller(&self, tenant: &str) -> Caller {
        let store = TenantsAgents { database: self.database.clone(), tenant: tenant.to_owned() };
        Caller {
            tenant: tenant.to_owned(),
            agents: Agents::new(self.astrabox.clone(), Arc::new(store)),
            context: self.context.clone().caller(tenant),
        }
    }
}

impl Caller {
    /// Two tenants may each have an Agent of one id.
    fn pool_key(&self, id: &str) -> String {
        format!("{:?}/{id}", self.tenant)
    }
}

pub(crate) fn router(platform: Platform) -> Router {
    let platform = Arc::new(platform);
    Router::new()
        .route("/catalog", get(catalog))
        .route("/agents", get(agents::list))
        .route("/agents/{id}", get(agents::inspect).put(agents::save).delete(agents::delete))
        .route("/agents/{id}/reprepare", post(homes::reprepare))
        .route("/agents/{id}/egress", get(homes::egress))
        .route("/agents/{id}/claim", post(homes::claim))
        .route("/agents/{id}/servers/{name}", get(sign_in::state))
        .route("/agents/{id}/servers/{name}/sign-in", post(sign_in::begin).delete(sign_in::end))
        .route("/sign-ins", get(sign_in::list).delete(sign_in::end_by_url))
        .route("/callback", get(sign_in::finish))
        .layer(middleware::from_fn_with_state(platform.clone(), identify_caller))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(limits::DOCUMENT_BYTES))
        .layer(middleware::map_response(problem::from_refusals))
        .with_state(platform)
}

async fn identify_caller(State(app): App, mut request: Request, next: Next) -> Response {
    let Some(tenant) =
        bearer_token(request.headers()).and_then(|token| app.tenants.holder_of(token))
    else {
        let problem = Problem::of_status(StatusCode::UNAUTHORIZED);
        return ([(WWW_AUTHENTICATE, "Bearer")], problem).into_response();
    };
    // PostgreSQL's text can't hold one.
    if request.uri().to_string().contains("%00") {
        return Problem::from(invalid_request("the URL holds a NUL", "remove it")).into_response();
    }
    request.extensions_mut().insert(app.caller(tenant));
    next.run(request).await
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

async fn catalog(
    State(app): App,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Value>, Problem> {
    let entries = app.astrabox.catalog_entries(&caller.context).await?;
    let catalog = app.astrabox.catalog();
    Ok(Json(json!({
        "provider": catalog.map(|catalog| catalog.name()),
        "entries": entries,
        "links": catalog.map(|catalog| catalog.management_links()),
    })))
}

async fn health(State(app): App) -> StatusCode {
    if app.database.is_reachable().await {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn metrics(State(app): App) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        app.events.metrics(),
    )
}

fn entity_tag(value: impl std::fmt::Display) -> String {
    format!("\"{value}\"")
}

fn invalid_request(message: &str, help: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidRequest, &Pointer::ROOT, message, help)
}
