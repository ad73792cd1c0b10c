//! The gateway's own answer to a request that it doesn't pass on.

use astrabox_core::audit::CallOutcome;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};

use super::body::Body;
use super::stop::Stopped;
use crate::upstream::{OverBudget, UpstreamError};

/// JSON-RPC's error codes, and MCP's for routing headers that disagree with the body.
pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_PARAMS: i32 = -32602;
pub(super) const HEADER_MISMATCH: i32 = -32020;
const SERVER_ERROR: i32 = -32000;

/// An HTTP status, and a JSON-RPC error.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub code: i32,
    pub message: String,
    /// Set if the call was passed on, and then had to end.
    pub stopped: Option<Stopped>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, code: SERVER_ERROR, message: message.into(), stopped: None }
    }

    pub(super) fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    pub(super) fn bad_gateway(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    pub(super) fn outcome(&self) -> CallOutcome {
        let reason = self.message.clone();
        match self.stopped {
            Some(stopped) => stopped.outcome(),
            None if self.status == StatusCode::BAD_GATEWAY => CallOutcome::Failed { reason },
            None => CallOutcome::Refused { reason },
        }
    }

    /// The JSON-RPC error for the request with this id.
    pub(super) fn to_json(&self, id: &str) -> String {
        let error = serde_json::json!({ "code": self.code, "message": self.message });
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
    }

    pub(super) fn into_response(self, id: Option<&str>) -> Response<Body> {
        let mut response = Response::new(Body::whole(self.to_json(id.unwrap_or("null"))));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

/// Never a 401: the agent would start a sign-in of its own.
impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        Self::bad_gateway(error.to_string())
    }
}

impl From<OverBudget> for Refusal {
    fn from(_: OverBudget) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "this sandbox has too many bytes in flight")
    }
}
