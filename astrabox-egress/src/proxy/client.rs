//! One connection of a sandbox to the proxy, from its first request to its end.

use std::sync::Arc;

use astrabox_core::net::Endpoint;
use http::uri::Scheme;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::failure::Failure;
use super::handshake::{self, Opened};
use super::head::{Origin, connect_target};
use super::request_line::RepairedLines;
use super::upstream::Admitted;
use super::{Body, Handling, Sandbox, forward, tunnel};
use crate::dial::Stream;
use crate::serve::{Connection, Holding, Timeouts};
use astrabox_core::audit::Decision;

pub(super) struct Client {
    sandbox: Sandbox,
    connection: Connection,
    /// Where the connection leads: its `CONNECT` target, or the host of its last request.
    destination: Mutex<Option<Arc<Admitted>>>,
    /// A `CONNECT` that has been answered with 200, and whose stream is about to be handed over.
    accepted: Mutex<Option<(OnUpgrade, Endpoint, Accepted)>>,
}

enum Accepted {
    Tunnel { server: TcpStream, _permit: OwnedSemaphorePermit },
    Intercept(Arc<Admitted>),
}

impl Client {
    /// Serves a connection until it ends, or new rules no longer allow it.
    pub(super) async fn serve<S>(sandbox: Sandbox, stream: S, connection: Connection)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let client =
            Self { sandbox, connection, destination: Mutex::default(), accepted: Mutex::default() };
        tokio::select! {
            biased;
            () = client.revoked() => {}
            () = client.serve_requests(stream) => {}
        }
    }

    async fn revoked(&self) {
        let mut upstream = self.sandbox.shared.upstream.subscribe();
        while upstream.changed().await.is_ok() {
            let guard = upstream.borrow_and_update().guard.clone();
            let destination = self.destination.lock().clone();
            if destination.is_some_and(|admitted| !admitted.holds_under(&guard.rules)) {
                return;
            }
        }
    }

    fn timeouts(&self) -> Timeouts {
        let limits = &self.sandbox.shared.proxy.limits;
        Timeouts { idle: limits.idle_time, stall: limits.stall_time }
    }

    async fn serve_requests(&self, stream: impl Stream + 'static) {
        let stream = RepairedLines::new(stream, &self.connection);
        // Boxed, so that a tunnel doesn't keep the memory of the HTTP server before it.
        Box::pin(
            self.connection.serve_http(stream, self.timeouts(), |request| self.answer(request)),
        )
        .await;

        let Some((upgrade, endpoint, accepted)) = self.accepted.lock().take() else { return };
        let Ok(stream) = upgrade.await.map(TokioIo::new) else { return };
        let result = match accepted {
            Accepted::Tunnel { server, _permit } => self.tunnel(stream, server, &endpoint).await,
            Accepted::Intercept(admitted) => Box::pin(self.intercept(stream, &admitted)).await,
        };
        if let Err(failure) = result {
            self.sandbox.shared.reporter.report(Some(&endpoint), failure.decision());
        }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Body> {
        let shared = &self.sandbox.shared;
        if request.method() == Method::CONNECT {
            let endpoint = match connect_target(request.uri()) {
                Ok(endpoint) => endpoint,
                Err(failure) => return shared.fail(None, failure),
            };
            let accepted = match self.connect(&endpoint).await {
                Ok(accepted) => accepted,
                Err(failure) => return shared.fail(Some(&endpoint), failure),
            };
            *self.accepted.lock() = Some((hyper::upgrade::on(&mut request), endpoint, accepted));
            return Response::default();
        }
        if request.uri().scheme().is_none() {
            *self.destination.lock() = None;
            let Some(local) = &self.sandbox.local else {
                let reason = "this is a proxy: send `CONNECT`, or a request with its whole URL";
                return shared.fail(None, Failure::bad_request(reason));
            };
            return local(request).await;
        }
        let origin = match Origin::of(request.uri()) {
            Ok(origin) => origin,
            Err(failure) => return shared.fail(None, failure),
        };
        match self.admit(&origin.endpoint).await {
            Ok(admitted) => self.forward(request, &origin, &admitted).await,
            Err(failure) => shared.fail(Some(&origin.endpoint), failure),
        }
    }

    /// The server's answer, or the proxy's own if the request went no further.
    async fn forward(
        &self,
        request: Request<Incoming>,
        origin: &Origin,
        admitted: &Admitted,
    ) -> Response<Body> {
        let shared = &self.sandbox.shared;
        // An upload may go on after its answer has ended.
        let request = request.map(|body| Holding::new(body, self.connection.mark_busy()));
        let answer = forward::forward(shared, request, origin, admitted).await;
        answer.unwrap_or_else(|failure| shared.fail(Some(&origin.endpoint), failure))
    }

    /// Decides on a host, and makes it the connection's destination.
    async fn admit(&self, endpoint: &Endpoint) -> Result<Arc<Admitted>, Failure> {
        let last = self.destination.lock().take();
        let shared = &self.sandbox.shared;
        let admitted = match last {
            Some(last) if last.hop.endpoint() == *endpoint => last,
            _ => loop {
                let guard = shared.current().guard;
                let admitted = guard.admit(endpoint).await?;
                // Rules that were set during the look-up found no destination to judge.
                if Arc::ptr_eq(&guard, &shared.current().guard) {
                    break Arc::new(admitted);
                }
            },
        };
        *self.destination.lock() = Some(admitted.clone());
        Ok(admitted)
    }

    /// A tunnel's server is dialled before the answer, so that the client learns of a failure.
    async fn connect(&self, endpoint: &Endpoint) -> Result<Accepted, Failure> {
        let shared = &self.sandbox.shared;
        let permit = shared.start_one()?;
        // A tunnel dials the addresses that were checked, so an earlier request's won't do.
        *self.destination.lock() = None;
        let admitted = self.admit(endpoint).await?;
        if admitted.handling == Handling::Intercept {
            return Ok(Accepted::Intercept(admitted));
        }
        let server = shared.proxy.dialer.connect_tcp(&admitted.hop).await?;
        shared.reporter.report(Some(endpoint), Decision::Tunnelled);
        Ok(Accepted::Tunnel { server, _permit: permit })
    }

    async fn tunnel(
        &self,
        client: impl Stream,
        server: TcpStream,
        to: &Endpoint,
    ) -> Result<(), Failure> {
        let _busy = self.connection.mark_busy();
        let is_limited = self.sandbox.shared.current().guard.rules.policy.is_limited();
        let only_name = if is_limited { Some(&to.host) } else { None };
        tunnel::relay(client, server, only_name, self.timeouts()).await
    }

    async fn intercept(
        &self,
        stream: impl Stream + 'static,
        admitted: &Admitted,
    ) -> Result<(), Failure> {
        let shared = &self.sandbox.shared;
        let opening = handshake::open(stream, &admitted.hop.host, &shared.proxy.certificates);
        let Ok(opened) = tokio::time::timeout(self.timeouts().idle, opening).await else {
            return Ok(());
        };
        let (stream, scheme) = match opened? {
            Opened::Tls(stream) => (stream, Scheme::HTTPS),
            Opened::Plain(stream) => (stream, Scheme::HTTP),
            Opened::Unused => return Ok(()),
        };
        let origin = &Origin::new(admitted.hop.endpoint(), &scheme)?;
        let answer = |request| self.forward(request, origin, admitted);
        let stream = RepairedLines::new(stream, &self.connection);
        self.connection.serve_http(stream, self.timeouts(), answer).await;
        Ok(())
    }
}
