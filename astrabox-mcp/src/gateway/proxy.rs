//! One request, from the sandbox to its server and back.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use astrabox_core::Host;
use astrabox_egress::{HttpError, read_body};
use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::body::{Body, Events, Relay, Stop};
use super::filter::{self, Message};
use super::sandbox::{Attached, Sandbox, State};
use crate::upstream::{UpstreamError, is_event_stream};

const LOGGED_OF_A_BATCH: usize = 64;

/// The gateway's own answer: a status, and a JSON-RPC error.
struct Refusal(StatusCode, i32, String);

fn refusal(status: StatusCode, message: impl Into<String>) -> Refusal {
    Refusal(status, -32000, message.into())
}

impl<B> tower_service::Service<Request<B>> for Sandbox
where
    B: hyper::body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let sandbox = self.clone();
        Box::pin(async move { Ok(sandbox.serve(request).await) })
    }
}

impl Sandbox {
    async fn serve<B>(&self, request: Request<B>) -> Response<Body>
    where
        B: hyper::body::Body<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let admitted = async {
            let attached = self.route(&head)?;
            let busy = |_| {
                refusal(StatusCode::TOO_MANY_REQUESTS, "this sandbox has too many calls in flight")
            };
            let permit = self.0.calls.clone().try_acquire_owned().map_err(busy)?;
            let limits = &self.0.gateway.limits;
            let body =
                match timeout_at(started + limits.call_time, read_body(body, limits.request_bytes))
                    .await
                {
                    Ok(Ok(body)) if head.method == Method::POST => body,
                    Ok(Ok(_)) => Bytes::new(),
                    Ok(Err(error @ HttpError::TooLarge(_))) => {
                        return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()));
                    }
                    _ => return Err(refusal(StatusCode::BAD_REQUEST, "the body didn't arrive")),
                };
            Ok((attached, permit, body))
        };
        let (attached, permit, body) = match admitted.await {
            Ok(admitted) => admitted,
            Err(refusal) => return refusal.into_response(None),
        };
        let messages = filter::messages(&body);
        let first = messages.iter().flatten().next();
        let call =
            Call { attached: &attached, head: &head, messages: messages.as_deref(), started };
        let answer = tokio::select! {
            biased;
            answer = self.forward(call, body.clone(), permit) => answer,
            () = attached.ended.cancelled() => Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "the server was cleared")),
        };
        let status = answer.as_ref().map_or_else(|refusal| refusal.0, Response::status);
        let rest = messages.iter().flatten().take(LOGGED_OF_A_BATCH).skip(1).map(Some);
        for message in std::iter::once(first).chain(rest) {
            tracing::info!(
                sandbox = self.0.id,
                server = attached.route.server.name.as_str(),
                method = clipped(message.and_then(|each| each.method.as_deref()).unwrap_or(head.method.as_str())),
                tool = message.filter(|each| each.is("tools/call")).and_then(|each| each.name.as_deref()).map(clipped),
                status = status.as_u16(),
                refused = answer.is_err() && !status.is_server_error(),
                elapsed = ?started.elapsed(),
                "call",
            );
        }
        answer.unwrap_or_else(|refusal| refusal.into_response(first.and_then(|first| first.id)))
    }

    fn route(&self, head: &Parts) -> Result<Attached, Refusal> {
        // Without these checks a web page could reach the gateway under a name of its own.
        let host = head.headers.get(header::HOST).map_or_else(
            || head.uri.authority().cloned(),
            |host| Authority::try_from(host.as_bytes()).ok(),
        );
        let origin = |value: &HeaderValue| {
            Uri::try_from(value.as_bytes())
                .ok()
                .filter(|uri| uri.scheme().is_some())?
                .authority()
                .cloned()
        };
        if !std::iter::once(host)
            .chain(head.headers.get_all(header::ORIGIN).iter().map(origin))
            .all(|each| each.is_some_and(|each| self.is_ours(each.host())))
        {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "the gateway doesn't answer to this Host or Origin",
            ));
        }
        let name = head
            .uri
            .path()
            .strip_prefix('/')
            .and_then(|path| path.strip_suffix('/').unwrap_or(path).strip_suffix("/mcp"));
        match name.and_then(|name| self.find(name)) {
            None => Err(refusal(StatusCode::NOT_FOUND, "this sandbox has no such server")),
            Some(Err(state)) => {
                let state = match state {
                    State::Paused => "paused",
                    State::Disabled => "disabled",
                    _ => "cleared",
                };
                Err(refusal(StatusCode::SERVICE_UNAVAILABLE, format!("the server is {state}")))
            }
            Some(Ok(attached))
                if matches!(head.method, Method::POST | Method::GET | Method::DELETE) =>
            {
                Ok(attached)
            }
            Some(Ok(_)) => {
                Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "MCP uses POST, GET and DELETE"))
            }
        }
    }

    fn is_ours(&self, host: &str) -> bool {
        matches!(host, "127.0.0.1" | "localhost")
            || host.parse::<Host>().is_ok_and(|host| {
                matches!(host, Host::Ip(address) if address.is_loopback())
                    || self.0.gateway.hosts.contains(&host)
            })
    }

    async fn forward(
        &self,
        call: Call<'_>,
        body: Bytes,
        permit: tokio::sync::OwnedSemaphorePermit,
    ) -> Result<Response<Body>, Refusal> {
        call.screen()?;
        let (Attached { route, ended, .. }, limits) = (call.attached, &self.0.gateway.limits);
        let own = if call.has("tools/call") {
            route.server.timeout_ms
        } else {
            route
                .server
                .connect_timeout_ms
                .filter(|_| call.has("initialize") || call.has("server/discover"))
        };
        let deadline = call.started
            + own.map_or(limits.call_time, |ms| {
                limits.call_time.min(Duration::from_millis(ms.into()))
            });
        let late = |_| refusal(StatusCode::GATEWAY_TIMEOUT, "the server didn't answer in time");

        let post = call.head.method == Method::POST;
        let mut headers = pass(&call.head.headers, |name| {
            goes_up(name) && (post || !matches!(name.as_str(), "mcp-method" | "mcp-name"))
        });
        if post {
            // Another charset would make the server read other characters than the filter did.
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let sent = timeout_at(
            deadline,
            route.upstream.send(call.head.method.clone(), None, headers, body),
        )
        .await
        .map_err(late)?;
        route.record(&sent, true);
        let (mut head, upstream) = sent?.into_parts();
        head.headers = pass(&head.headers, comes_down);
        head.extensions.clear();
        head.version = http::Version::HTTP_11;

        // A stream that is resumed with GET may replay a list.
        let filter = route.filter.clone().filter(|_| !post || call.has("tools/list"));
        if let Some(filter) = filter.as_ref().filter(|_| !is_event_stream(&head.headers)) {
            let whole = timeout_at(deadline, read_body(upstream, limits.response_bytes))
                .await
                .map_err(late)?
                .map_err(UpstreamError::from)?;
            return Ok(Response::from_parts(
                head,
                Body::whole(filter.response(&whole).map_or(whole, Bytes::from)),
            ));
        }
        let endless = !post || call.has("subscriptions/listen");
        let relay = Relay {
            upstream,
            events: filter.map(|filter| Events::new(filter, limits.response_bytes)),
            budget: (!endless).then_some(limits.response_bytes),
            stop: Stop {
                ended: ended.clone(),
                deadline: (!endless).then_some(deadline),
                waiting: None,
            },
            _call: permit,
        };
        Ok(Response::from_parts(head, Body::relayed(relay)))
    }
}

struct Call<'a> {
    attached: &'a Attached,
    head: &'a Parts,
    /// `None` if the body isn't beyond doubt.
    messages: Option<&'a [Message<'a>]>,
    started: Instant,
}

impl Call<'_> {
    fn has(&self, method: &str) -> bool {
        self.messages.is_some_and(|all| all.iter().any(|each| each.is(method)))
    }

    fn screen(&self) -> Result<(), Refusal> {
        let Some(filter) =
            self.attached.route.filter.as_ref().filter(|_| self.head.method == Method::POST)
        else {
            return Ok(());
        };
        let Some(messages) = self.messages else {
            return Err(Refusal(
                StatusCode::BAD_REQUEST,
                -32700,
                "the body is not JSON-RPC that can be read in one way only".into(),
            ));
        };
        if !filter::headers_agree(&self.head.headers, messages) {
            return Err(Refusal(
                StatusCode::BAD_REQUEST,
                -32020,
                "`Mcp-Method` or `Mcp-Name` doesn't match the body".into(),
            ));
        }
        match messages.iter().find(|message| !filter.permits(message)) {
            None => Ok(()),
            Some(call) => {
                // For one call, this is what the server would say of a tool that it doesn't have.
                let status = if messages.len() == 1 && call.id.is_some() {
                    StatusCode::OK
                } else {
                    StatusCode::BAD_REQUEST
                };
                Err(Refusal(
                    status,
                    -32602,
                    format!("Unknown tool: {}", clipped(call.name.as_deref().unwrap_or_default())),
                ))
            }
        }
    }
}

/// The protocol's own headers. The sandbox's credentials and cookies are not among them.
fn goes_up(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-")
        || matches!(
            name.as_str(),
            "accept" | "last-event-id" | "user-agent" | "traceparent" | "tracestate"
        )
}

/// The server's cookies and challenges are not among these.
fn comes_down(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-")
        || matches!(
            name.as_str(),
            "content-type" | "cache-control" | "retry-after" | "allow" | "x-accel-buffering"
        )
}

fn pass(headers: &HeaderMap, passes: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| passes(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(128)]
}

/// Never a 401: the agent would start a sign-in of its own.
impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        refusal(StatusCode::BAD_GATEWAY, error.to_string())
    }
}

impl Refusal {
    fn into_response(self, id: Option<&RawValue>) -> Response<Body> {
        let Self(status, code, message) = self;
        let error = serde_json::json!({ "code": code, "message": message });
        let mut response = Response::new(Body::whole(format!(
            r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#,
            id.map_or("null", RawValue::get)
        )));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
