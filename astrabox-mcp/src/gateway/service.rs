//! Takes a sandbox's request: finds its server, reads its body, and reports what became of it.

use std::convert::Infallible;
use std::error::Error;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use astrabox_core::audit::Activity;
use astrabox_core::net::Host;
use bytes::{Buf, Bytes};
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::body::Body;
use super::call::{Call, clipped};
use super::message::{self, BATCH_MESSAGES, Message, Unreadable};
use super::record::CallRecord;
use super::refusal::Refusal;
use super::sandbox::{Attached, Sandbox};
use super::status::State;

impl<B> tower_service::Service<Request<B>> for Sandbox
where
    B: http_body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let sandbox = self.clone();
        Box::pin(async move { Ok(sandbox.answer(request).await) })
    }
}

impl Sandbox {
    pub(super) async fn answer<B: http_body::Body>(self, request: Request<B>) -> Response<Body> {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        self.serve(&head, body, started).await.unwrap_or_else(|refusal| {
            self.report_unread(&head, &refusal, started);
            refusal.into_response(None)
        })
    }

    /// Of a request that was refused unread, only the server and the HTTP method are known.
    fn report_unread(&self, head: &Parts, refusal: &Refusal, started: Instant) {
        let Some(server) = server_name(head) else { return };
        let Some(recorder) = self.recorder_of(server) else { return };
        recorder.record(|| Activity::Call {
            server: server.to_owned(),
            method: clipped(head.method.as_str()).to_owned(),
            tool: None,
            secrets: Vec::new(),
            person: None,
            outcome: refusal.outcome(),
            elapsed: started.elapsed(),
        });
    }

    /// Fails if the request is refused before its body is understood.
    async fn serve<B: http_body::Body>(
        &self,
        head: &Parts,
        body: B,
        started: Instant,
    ) -> Result<Response<Body>, Refusal> {
        self.check_host_and_origin(head)?;
        let attached = self.find_server(head)?;
        let permit = self.0.quota.start_call().ok_or_else(|| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "this sandbox has too many calls in flight")
        })?;
        let body = self.read_body(body, started).await?;
        let body = if head.method == Method::POST { body } else { Bytes::new() };
        let messages = match message::parse(&body) {
            Ok(messages) => Some(messages),
            Err(Unreadable::Ambiguous) => None,
            Err(Unreadable::TooMany) => {
                let why = format!("a batch holds at most {BATCH_MESSAGES} messages");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
        };

        let call = Call { sandbox: &self.0, attached: &attached, head, messages, started };
        let record = CallRecord::begin(&call);
        let mut answer = call.forward(body.clone(), permit).await;
        match (record, &mut answer) {
            (Some(record), Ok(response)) => {
                let status = response.status();
                response.body_mut().report_to(record, status);
            }
            (Some(mut record), Err(refusal)) => record.end_all(&refusal.outcome()),
            (None, _) => {}
        }
        let id = call.messages().first().and_then(Message::id_to_repeat);
        Ok(answer.unwrap_or_else(|refusal| refusal.into_response(id)))
    }

    /// Without this check, a web page could reach the gateway under a name of its own.
    fn check_host_and_origin(&self, head: &Parts) -> Result<(), Refusal> {
        let host = match head.headers.get(header::HOST) {
            Some(host) => Authority::try_from(host.as_bytes()).ok(),
            None => head.uri.authority().cloned(),
        };
        let mut origins = head.headers.get_all(header::ORIGIN).iter().map(origin_authority);
        let is_ours = |authority: Option<Authority>| {
            authority.is_some_and(|authority| self.answers_to(authority.host()))
        };
        if is_ours(host) && origins.all(is_ours) {
            return Ok(());
        }
        let why = "the gateway doesn't answer to this Host or Origin";
        Err(Refusal::new(StatusCode::FORBIDDEN, why))
    }

    fn answers_to(&self, host: &str) -> bool {
        // The usual two are not worth parsing.
        if matches!(host, "127.0.0.1" | "localhost") {
            return true;
        }
        match host.parse() {
            Ok(Host::Ip(address)) if address.is_loopback() => true,
            Ok(host) => self.0.gateway.hosts.contains(&host),
            Err(_) => false,
        }
    }

    fn find_server(&self, head: &Parts) -> Result<Attached, Refusal> {
        let found = server_name(head).and_then(|name| self.find(name)).ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "this sandbox has no such server")
        })?;
        let attached = found.map_err(|state| {
            let state = match state {
                State::Paused => "paused",
                State::Disabled => "disabled",
                _ => "cleared",
            };
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the server is {state}"))
        })?;
        if !matches!(head.method, Method::POST | Method::GET | Method::DELETE) {
            let why = "MCP uses POST, GET and DELETE";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why));
        }
        Ok(attached)
    }

    /// Reads the whole body, once the sandbox's quota has room for it.
    async fn read_body<B: http_body::Body>(
        &self,
        body: B,
        started: Instant,
    ) -> Result<Bytes, Refusal> {
        let limits = &self.0.gateway.limits;
        let too_large = || {
            let why = format!("the body is longer than {} bytes", limits.request_bytes);
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why)
        };
        let size = match body.size_hint().exact().map(usize::try_from) {
            None => limits.request_bytes,
            Some(Ok(size)) if size <= limits.request_bytes => size,
            Some(_) => return Err(too_large()),
        };
        let mut buffer = self.0.quota.reserve(size, limits.stall_time).await?;
        let mut body = pin!(body);
        while !body.is_end_stream() {
            let deadline = (started + limits.call_time).min(Instant::now() + limits.stall_time);
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(None) => break,
                Ok(Some(Ok(frame))) => frame,
                _ => return Err(Refusal::new(StatusCode::BAD_REQUEST, "the body didn't arrive")),
            };
            let Ok(mut data) = frame.into_data() else { continue };
            if buffer.as_ref().len() + data.remaining() > size {
                return Err(too_large());
            }
            buffer.push(&data.copy_to_bytes(data.remaining()))?;
        }
        Ok(buffer.freeze())
    }
}

/// The name in `/NAME/mcp`.
fn server_name(head: &Parts) -> Option<&str> {
    let path = head.uri.path();
    path.strip_suffix('/').unwrap_or(path).strip_prefix('/')?.strip_suffix("/mcp")
}

fn origin_authority(origin: &HeaderValue) -> Option<Authority> {
    let uri = Uri::try_from(origin.as_bytes()).ok()?;
    uri.scheme().and(uri.authority()).cloned()
}
