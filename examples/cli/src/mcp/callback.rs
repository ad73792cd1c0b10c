//! The loopback server that a provider redirects the browser to (RFC 8252, section 7.3).

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::time::Duration;

use astrabox::mcp::oauth::{OAuth, OAuthError};
use astrabox::net::HttpUrl;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

const PATH: &str = "/callback";
/// How many connections are served at once. Further ones wait to be accepted.
const CONNECTIONS: usize = 16;
/// How long a connection may take to send its request.
const REQUEST_TIME: Duration = Duration::from_secs(2);

type Outcome = Result<(), OAuthError>;

/// A URL on this machine for a provider to send the browser to.
#[derive(Clone)]
pub(super) struct RedirectUri {
    /// As it was typed, since providers compare it as text.
    text: String,
    url: Url,
}

impl FromStr for RedirectUri {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_ours = |url: &Url| {
            url.scheme() == "http"
                && matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
                && url.port().is_some_and(|port| port != 0)
        };
        let url = Url::parse(text).ok().filter(is_ours);
        let url = url.ok_or("it must begin with http://localhost:PORT or http://127.0.0.1:PORT")?;
        Ok(Self { text: text.to_owned(), url })
    }
}

pub(super) struct CallbackServer {
    listener: TcpListener,
    redirect: RedirectUri,
}

impl CallbackServer {
    /// Listens on loopback, at the usual path. With port 0 the system picks one.
    pub(super) async fn on_port(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let text = format!("http://{}{PATH}", listener.local_addr()?);
        let url = Url::parse(&text).map_err(io::Error::other)?;
        Ok(Self { listener, redirect: RedirectUri { text, url } })
    }

    pub(super) async fn at(redirect: RedirectUri) -> io::Result<Self> {
        let port = redirect.url.port().unwrap_or_default();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        Ok(Self { listener, redirect })
    }

    pub(super) fn redirect_uri(&self) -> &str {
        &self.redirect.text
    }

    /// Waits for the browser to come back from the provider's `page`, and finishes the sign-in.
    pub(super) async fn finish(
        &self,
        oauth: &OAuth,
        person: &str,
        page: &HttpUrl,
    ) -> io::Result<Outcome> {
        let expected = ExpectedRedirect {
            oauth,
            person,
            url: &self.redirect.url,
            state: state_in(page.as_url().query()),
            has_arrived: Cell::new(false),
        };
        // A browser also opens connections that it never uses, so several are served at once.
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if connections.len() < CONNECTIONS => {
                    connections.push(expected.serve(accepted?.0));
                }
                Some(served) = connections.next() => {
                    if let Some(outcome) = served {
                        return Ok(outcome);
                    }
                }
            }
        }
    }
}

/// The one request that ends the wait. Any page can send requests here, but only the provider knows
/// the sign-in's `state`.
struct ExpectedRedirect<'a> {
    oauth: &'a OAuth,
    person: &'a str,
    url: &'a Url,
    state: Option<String>,
    has_arrived: Cell<bool>,
}

impl ExpectedRedirect<'_> {
    /// Answers one request. If that was the redirect, gives the outcome of the sign-in.
    async fn serve(&self, stream: TcpStream) -> Option<Outcome> {
        let outcome = &Cell::new(None);
        let service = service_fn(|request: Request<_>| async move {
            if !self.accept(request.uri()) {
                return Ok::<_, Infallible>(page(StatusCode::NOT_FOUND, "There is nothing here."));
            }
            let redirect = format!("{}{}", self.url.origin().ascii_serialization(), request.uri());
            let finished = self.oauth.finish(self.person, &redirect).await;
            let text = match finished {
                Ok(_) => "Signed in. You can close this page.",
                Err(_) => "The sign-in failed. The terminal says why.",
            };
            outcome.set(Some(finished.map(drop)));
            Ok(page(StatusCode::OK, text))
        });
        // `half_close` lets the sign-in finish even if the browser hangs up, which is no error.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
            .await;
        outcome.take()
    }

    /// Whether this is the redirect, arriving for the first time.
    fn accept(&self, uri: &Uri) -> bool {
        let is_redirect = uri.path() == self.url.path() && state_in(uri.query()) == self.state;
        is_redirect && !self.has_arrived.replace(true)
    }
}

fn state_in(query: Option<&str>) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query?.as_bytes());
    pairs.find(|(name, _)| name == "state").map(|(_, state)| state.into_owned())
}

fn page(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(text.to_owned());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
