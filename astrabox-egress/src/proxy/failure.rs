//! The answers that the proxy gives itself, when a request goes no further.

use std::fmt::Display;

use astrabox_core::diagnostic::Pointer;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::ext::ReasonPhrase;

use super::Body;
use crate::HttpError;
use crate::inject::InjectError;
use crate::policy::Refusal;
use astrabox_core::audit::Decision;

/// Why a request goes no further. The sandbox reads the reason, so it holds no credential and no
/// address that a name resolved to.
#[derive(Debug)]
pub(super) struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub(super) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) fn bad_gateway(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, reason)
    }

    pub(super) fn decision(&self) -> Decision {
        let reason = self.reason.clone();
        match self.status {
            StatusCode::BAD_GATEWAY => Decision::Failed { reason },
            _ => Decision::Refused { reason },
        }
    }

    /// Few clients show the body of an answer to `CONNECT`, so the status line has the reason too.
    pub(super) fn into_response(self) -> Response<Body> {
        let text = format!("AstraBox's egress proxy: {}", self.reason);
        let body = Full::from(format!("{text}\n")).map_err(|never| match never {});
        let mut response = Response::new(body.boxed_unsync());
        *response.status_mut() = self.status;
        let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain_text);
        if let Ok(phrase) = ReasonPhrase::try_from(text) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::LookupFailed(..) = refusal {
            return Self::bad_gateway(refusal);
        }
        let help = &refusal.at(&Pointer::ROOT).help;
        Self::new(StatusCode::FORBIDDEN, format!("{refusal}; {help}"))
    }
}

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Refused(refusal) => refusal.into(),
            other => Self::bad_gateway(other),
        }
    }
}

impl From<InjectError> for Failure {
    fn from(error: InjectError) -> Self {
        Self::bad_gateway(error)
    }
}
