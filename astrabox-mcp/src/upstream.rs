//! One remote server as the gateway and the broker reach it: at its URL only, through the guard,
//! with its credential.

use std::sync::Arc;

use astrabox_core::{
    Code, Diagnostic, ExposeSecret, HttpUrl, McpServer, Part, Remote, Template, Vault,
};
use astrabox_egress::inject::encode_for_url;
use astrabox_egress::{Client, HttpError};
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;

use crate::Credential;
use crate::oauth::OAuthError;

pub(crate) struct Upstream {
    client: Client,
    remote: Remote,
    /// The URL and the headers, if they hold no secret. Otherwise they are filled in for each
    /// request, so that a rotated secret is used at once.
    fixed: Option<(Uri, HeaderMap)>,
    vault: Arc<dyn Vault>,
    credential: Credential,
}

/// Why a server gave no answer that may be passed on. It holds no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("the server needs a sign-in, or refused the credential")]
    NeedsSignIn,
    #[error("the server needs more permissions")]
    ScopeNeeded(Vec<String>),
    #[error("{0}")]
    Unreachable(String),
}

impl From<HttpError> for UpstreamError {
    fn from(error: HttpError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl From<OAuthError> for UpstreamError {
    fn from(error: OAuthError) -> Self {
        if matches!(error, OAuthError::NeedsSignIn) {
            Self::NeedsSignIn
        } else {
            Self::Unreachable(error.to_string())
        }
    }
}

fn unusable(what: &str) -> UpstreamError {
    UpstreamError::Unreachable(format!(
        "{what} is empty, or can't stand where the server's definition puts it"
    ))
}

impl Upstream {
    /// Fails if a secret may not be sent to the server's host. `remote` holds no variable.
    pub(crate) async fn new(
        server: &McpServer,
        remote: Remote,
        client: Client,
        vault: Arc<dyn Vault>,
        credential: Credential,
    ) -> Result<Self, Diagnostic> {
        let host = &remote.url.origin().endpoint().host;
        let secrets: Vec<_> = server.secrets().collect();
        for (at, name) in &secrets {
            let failed = |error| {
                Diagnostic::error(
                    Code::VaultUnavailable,
                    at,
                    format!("the vault failed: {error}"),
                    "try again later",
                )
            };
            if !vault.rule(None, name).await.map_err(failed)?.is_some_and(|rule| rule.covers(host))
            {
                let message = format!("there is no secret `{name}` that may be sent to `{host}`");
                return Err(Diagnostic::error(
                    Code::SecretHostRefused,
                    at,
                    message,
                    "add it, or the host, to the vault",
                ));
            }
        }
        let invalid = |message: String, help| {
            Diagnostic::error(Code::InvalidRequest, &server.origin.pointer, message, help)
        };
        if matches!(&credential, Credential::Connection(connection) if !connection.is_for(&remote))
        {
            return Err(invalid(
                "the connection is for another server".to_owned(),
                "make one for this server",
            ));
        }
        let mut upstream = Self { client, remote, fixed: None, vault, credential };
        if secrets.is_empty() {
            upstream.fixed = Some(
                upstream
                    .target()
                    .await
                    .map_err(|error| invalid(error.to_string(), "correct the definition"))?,
            );
        }
        Ok(upstream)
    }

    async fn fill(
        &self,
        template: &Template,
        encode: fn(&str) -> String,
    ) -> Result<String, UpstreamError> {
        let mut text = String::new();
        for part in template.parts() {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Variable(variable) => {
                    return Err(unusable(&format!("the variable `{}`", variable.name)));
                }
                Part::Secret(name) => {
                    let failed = |error| {
                        UpstreamError::Unreachable(format!(
                            "the secret `{name}` can't be read: {error}"
                        ))
                    };
                    let value = self.vault.value(name).await.map_err(failed)?;
                    let value = Some(value.expose_secret()).filter(|value| !value.is_empty());
                    text.push_str(&encode(
                        value.ok_or_else(|| unusable(&format!("the secret `{name}`")))?,
                    ));
                }
            }
        }
        Ok(text)
    }

    async fn target(&self) -> Result<(Uri, HeaderMap), UpstreamError> {
        if let Some(fixed) = &self.fixed {
            return Ok(fixed.clone());
        }
        let url =
            self.fill(self.remote.url.template(), encode_for_url).await?.parse::<HttpUrl>().ok();
        let mut headers = HeaderMap::new();
        for (name, value) in &self.remote.headers {
            let value = sensitive(self.fill(value, str::to_owned).await?)
                .ok_or_else(|| unusable(&format!("a part of `{name}`")))?;
            headers.insert(
                HeaderName::try_from(name).map_err(|_| unusable("a header's name"))?,
                value,
            );
        }
        Ok((self.within_origin(url).ok_or_else(|| unusable("a part of the URL"))?, headers))
    }

    fn within_origin(&self, url: Option<HttpUrl>) -> Option<Uri> {
        url.filter(|url| url.same_origin(self.remote.url.origin()))?.as_str().parse().ok()
    }

    /// Where a link of the server's leads, if that is the server's own origin.
    fn follow(&self, from: &Uri, link: &str) -> Result<Uri, UpstreamError> {
        let url = from.to_string().parse::<HttpUrl>().and_then(|from| from.join(link)).ok();
        self.within_origin(url).ok_or_else(|| {
            UpstreamError::Unreachable(
                "the server points to another origin, which is not followed".to_owned(),
            )
        })
    }

    /// Sends a request to the server's URL, or to a `link` that it gave.
    pub(crate) async fn send(
        &self,
        method: Method,
        link: Option<&str>,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, UpstreamError> {
        let (mut uri, own) = self.target().await?;
        if let Some(link) = link {
            uri = self.follow(&uri, link)?;
        }
        headers.extend(own);
        let (mut redirects, mut rejected) = (0, None);
        loop {
            let token = match &self.credential {
                Credential::None => None,
                Credential::Token(token) => Some(token.clone()),
                Credential::Connection(connection) => connection.token(rejected.as_ref()).await?,
            };
            let mut request = Request::new(body.clone());
            (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
                (method.clone(), uri.clone(), headers.clone());
            if let Some(token) = &token {
                let value = sensitive(format!("Bearer {}", token.expose_secret()))
                    .ok_or_else(|| unusable("the token"))?;
                request.headers_mut().insert(AUTHORIZATION, value);
            }
            let response = self.client.send(request).await?;
            let header = |name| {
                response
                    .headers()
                    .get(name)
                    .and_then(|value| value.to_str().ok())
                    .unwrap_or_default()
            };
            let connection = if let Credential::Connection(connection) = &self.credential {
                Some(connection)
            } else {
                None
            };
            match response.status() {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
                    if redirects < 3 =>
                {
                    (uri, redirects) = (self.follow(&uri, header(LOCATION))?, redirects + 1);
                }
                status if status.is_redirection() => {
                    return Err(UpstreamError::Unreachable(format!(
                        "the server redirects ({status}); configure the URL that it moved to"
                    )));
                }
                StatusCode::UNAUTHORIZED => {
                    connection
                        .inspect(|connection| connection.challenged(header(WWW_AUTHENTICATE)));
                    if connection.is_none() || token.is_none() || rejected.is_some() {
                        return Err(UpstreamError::NeedsSignIn);
                    }
                    rejected = token;
                }
                StatusCode::FORBIDDEN
                    if header(WWW_AUTHENTICATE).contains("insufficient_scope") =>
                {
                    connection
                        .inspect(|connection| connection.challenged(header(WWW_AUTHENTICATE)));
                    return Err(UpstreamError::ScopeNeeded(crate::oauth::challenged_scopes(
                        header(WWW_AUTHENTICATE),
                    )));
                }
                _ => return Ok(response),
            }
        }
    }
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Whether a response is a stream of server-sent events.
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..17));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
}
