//! Errors as RFC 9457 problem documents, which carry the diagnostics.

use astrabox::Diagnostics;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/problem+json");
const LONGEST_DETAIL: usize = 4096;

pub(crate) struct Problem {
    status: StatusCode,
    diagnostics: Diagnostics,
    /// What is wrong, if no diagnostic says so.
    detail: Option<String>,
}

impl Problem {
    /// A problem of which only the status is known.
    pub(crate) fn of_status(status: StatusCode) -> Self {
        Self { status, diagnostics: Diagnostics::new(), detail: None }
    }
}

impl<T: Into<Diagnostics>> From<T> for Problem {
    fn from(problems: T) -> Self {
        let diagnostics = problems.into();
        let status = StatusCode::from_u16(diagnostics.status());
        Self {
            status: status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            diagnostics,
            detail: None,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, diagnostics, detail } = self;
        let mut document = json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "diagnostics": diagnostics,
        });
        if let Some(cause) = diagnostics.iter().find(|diagnostic| diagnostic.status == status) {
            document["detail"] = json!(cause.message);
            document["code"] = json!(cause.code);
            if status.is_server_error() {
                tracing::warn!(code = %cause.code, detail = %cause.message, "a request failed");
            }
        } else if let Some(detail) = detail {
            document["detail"] = json!(detail);
        }
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], document.to_string()).into_response()
    }
}

/// Turns axum's own refusals, such as that of an unknown path, into problem documents too.
pub(crate) async fn from_refusals(response: Response) -> Response {
    let is_problem = response.headers().get(CONTENT_TYPE) == Some(&MEDIA_TYPE);
    if response.status().is_client_error() && !is_problem {
        let problem = Problem::of_status(response.status());
        let text =
            axum::body::to_bytes(response.into_body(), LONGEST_DETAIL).await.unwrap_or_default();
        let detail = (!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned());
        return Problem { detail, ..problem }.into_response();
    }
    response
}
