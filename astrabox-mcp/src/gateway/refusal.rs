//! The gateway's own answer to a request that it doesn't pass on.

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use serde_json::value::RawValue;

use super::body::Body;
use super::quota::OverQuota;
use crate::upstream::UpstreamError;

/// JSON-RPC's error codes, and MCP's for routing headers that disagree with the body.
pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_PARAMS: i32 = -32602;
pub(super) const HEADER_MISMATCH: i32 = -32020;
const SERVER_ERROR: i32 = -32000;

/// An HTTP status, and a JSON-RPC error.
pub(super) struct Refusal {
    pub status: StatusCode,
    code: i32,
    message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, code: SERVER_ERROR, message: message.into() }
    }

    pub(super) fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    pub(super) fn into_response(self, id: Option<&RawValue>) -> Response<Body> {
        // An id is repeated as it came, and the answer counts against no quota.
        const LONGEST_ID: usize = 1024;
        let id = id.map(RawValue::get).filter(|id| id.len() <= LONGEST_ID).unwrap_or("null");
        let error = serde_json::json!({ "code": self.code, "message": self.message });
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#);
        let mut response = Response::new(Body::whole(body));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

/// Never a 401: the agent would start a sign-in of its own.
impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, error.to_string())
    }
}

impl From<OverQuota> for Refusal {
    fn from(_: OverQuota) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "this sandbox has too many bytes in flight")
    }
}
