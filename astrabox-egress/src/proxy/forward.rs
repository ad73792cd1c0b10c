//! Passes one request on with its credentials, and its answer back without them.

use astrabox_core::net::HttpUrl;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body as _, Incoming};

use super::failure::Failure;
use super::head::{Origin, refuse_upgrade, remove_hop_by_hop, rewrite_request};
use super::sandbox::Shared;
use super::upstream::{Admitted, Upload};
use super::{Body, Handling, Rules, git};
use crate::inject::{Filled, Outgoing, fill_and_record};
use crate::policy::Hop;
use crate::scrub::{Reply, SentCredentials};
use crate::serve::Holding;
use astrabox_core::audit::Decision;

/// Headers that ask for a part of a body. A credential could be read in parts that are too short to
/// be recognized.
const RANGE_HEADERS: [&str; 3] = ["range", "if-range", "x-ms-range"];

pub(super) async fn forward(
    shared: &Shared,
    request: Request<Upload>,
    origin: &Origin,
    admitted: &Admitted,
) -> Result<Response<Body>, Failure> {
    let permit = shared.start_one()?;
    let upstream = shared.current();
    let (mut head, body) = request.into_parts();
    if admitted.handling == Handling::Intercept {
        refuse_upgrade(&head)?;
    }
    rewrite_request(&mut head, origin, body.size_hint().exact())?;

    let mut added = Added::default();
    if admitted.handling == Handling::Intercept {
        let to = Hop { tls: origin.tls, ..admitted.hop.clone() };
        added = add_credentials(&mut head, &to, &upstream.guard.rules, shared).await?;
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        for name in RANGE_HEADERS {
            head.headers.remove(name);
        }
    }
    let has_credential = added.repository.is_some() || !added.filled.secrets.is_empty();
    let Added { filled: Filled { secrets, withheld }, repository } = added;
    let decision = Decision::Forwarded { secrets, withheld, repository };
    shared.reporter.report(Some(&origin.endpoint), decision);

    let (answer, body) = upstream.send(head, body).await?.into_parts();
    if answer.status == StatusCode::SWITCHING_PROTOCOLS {
        return Err(Failure::bad_gateway("the server switched protocols without being asked"));
    }
    let mut headers = answer.headers;
    let body = match admitted.handling {
        Handling::Tunnel => Holding::new(body, permit).map_err(Into::into).boxed_unsync(),
        Handling::Intercept => {
            Holding::new(scrub(&mut headers, body, &shared.sent)?, permit).boxed_unsync()
        }
    };
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    remove_hop_by_hop(&mut headers);
    if has_credential {
        // A session's cookie would be a credential of its own, and under no rule.
        headers.remove(header::SET_COOKIE);
    }
    // The server's own response has its reason phrase, which could repeat a credential.
    let mut response = Response::new(body);
    *response.status_mut() = answer.status;
    *response.headers_mut() = headers;
    Ok(response)
}

/// The credentials that one request was given.
#[derive(Default)]
struct Added {
    filled: Filled,
    repository: Option<HttpUrl>,
}

async fn add_credentials(
    head: &mut Parts,
    to: &Hop,
    rules: &Rules,
    shared: &Shared,
) -> Result<Added, Failure> {
    let Shared { proxy, sent, .. } = shared;
    let to = Outgoing::new(head, &rules.policy, to);
    let record = |value: &_, placeholder: &str| sent.record(value, placeholder);
    let filled = fill_and_record(head, &rules.injections, &*proxy.vault, &to, record).await?;
    let grant = git::authorize(head, &rules.repositories, &*proxy.vault, &to, sent).await?;
    Ok(Added { filled, repository: grant.map(|grant| grant.url.clone()) })
}

/// Takes the credentials out of an answer's headers, and gives the body that takes them out of
/// itself.
fn scrub(headers: &mut HeaderMap, body: Incoming, sent: &SentCredentials) -> Result<Body, Failure> {
    // The answer to `HEAD` keeps the length and the coding of the body that it stands for.
    let body = if body.is_end_stream() {
        Empty::new().map_err(|never| match never {}).boxed_unsync()
    } else {
        let reply = Reply::new(body, headers, sent).map_err(Failure::bad_gateway)?;
        if reply.is_decoded() {
            headers.remove(header::CONTENT_ENCODING);
        }
        if reply.size_hint().exact().is_none() {
            headers.remove(header::CONTENT_LENGTH);
        }
        reply.map_err(Into::into).boxed_unsync()
    };
    headers.remove(header::ACCEPT_RANGES);
    sent.scrub_headers(headers);
    Ok(body)
}
