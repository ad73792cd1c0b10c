//! A remote server: at its URL only, through the guard, with its credential. No credential that it
//! is sent comes back in its answers.

use std::borrow::Cow;
use std::sync::Arc;

use astrabox_core::agent::{McpServer, Remote, Transport};
use astrabox_core::diagnostic::{Code, Diagnostic, Pointer};
use astrabox_core::secret::{ExposeSecret, SecretString, Vault};
use astrabox_egress::internal::{Client, Reply};
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use parking_lot::Mutex;

use super::destination::{Destination, Target, sensitive_header};
use super::{Answer, SentCredentials, UpstreamError};
use crate::Credential;
use crate::oauth::{OAuthError, challenge};

/// What an answer holds in the place of a [`Credential`]'s token.
const TOKEN_PLACEHOLDER: &str = "astrabox-secret-token";
const MAX_REDIRECTS: usize = 3;

pub(crate) struct HttpServer {
    client: Client,
    destination: Destination,
    credential: Mutex<Credential>,
    sent: SentCredentials,
    /// Whether its definition has `oauth`.
    expects_sign_in: bool,
    /// Whether its definition holds a credential, or names a secret.
    has_own_credential: bool,
}

impl HttpServer {
    /// Fails if a secret may not be sent to the server's host. `remote` holds no variable.
    pub(crate) async fn new(
        server: &McpServer,
        remote: Remote,
        client: Client,
        vault: Arc<dyn Vault>,
        sent: SentCredentials,
    ) -> Result<Self, Diagnostic> {
        let destination = Destination::new(server, &remote, vault).await?;
        let has_own_credential = server.secrets().next().is_some()
            || remote.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
            || Transport::Http(remote).typed_credentials().next().is_some();
        Ok(Self {
            client,
            destination,
            credential: Mutex::default(),
            sent,
            expects_sign_in: server.platform.oauth.is_some(),
            has_own_credential,
        })
    }

    /// Sets the credential of later requests. Fails if it is a connection to another server.
    pub(crate) fn set_credential(
        &self,
        credential: Credential,
        at: &Pointer,
    ) -> Result<(), Diagnostic> {
        if let Credential::Connection(connection) = &credential
            && !connection.is_for(&self.destination.origin)
        {
            let message = "the connection is for another server";
            let help = "make one for this server";
            return Err(Diagnostic::error(Code::InvalidRequest, at, message, help));
        }
        *self.credential.lock() = credential;
        Ok(())
    }

    pub(crate) fn credential(&self) -> Credential {
        self.credential.lock().clone()
    }

    /// Sends a request to the server's URL, or to a `link` that it gave.
    pub(super) async fn send(
        &self,
        method: Method,
        link: Option<&str>,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        let credential = self.credential();
        let mut target = self.destination.for_request(&method, link, &self.sent).await?;
        headers.extend(std::mem::take(&mut target.headers));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.headers_mut() = headers;

        // A server that needs no token works without the store. One that needs it will say so.
        let (token, store_failure) = match credential.token().await {
            Err(failure @ OAuthError::Store(_)) if !self.expects_sign_in => (None, Some(failure)),
            token => (token?, None),
        };
        let mut response = self.exchange(&request, &mut target, token.as_ref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let (Credential::Connection(connection), Some(rejected)) = (&credential, &token)
            && !connection.has_pasted_token().await
        {
            connection.record_challenge(&header_text(response.headers(), WWW_AUTHENTICATE));
            let renewed = connection.token(Some(rejected)).await?;
            response = self.exchange(&request, &mut target, renewed.as_ref()).await?;
        }

        let (head, answer) = response.into_parts();
        match (check_status(&head, &credential), store_failure) {
            (Ok(()), _) => Ok(Response::from_parts(head, answer?)),
            (Err(UpstreamError::NeedsSignIn), Some(failure)) => Err(failure.into()),
            (Err(UpstreamError::NeedsSignIn), None) => {
                Err(self.why_unauthorized(&credential).await)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Sends a request with one token, and follows the redirects that keep its method. Only the
    /// head of the answer may matter, so a body that can't be read is no error yet.
    async fn exchange(
        &self,
        request: &Request<Bytes>,
        target: &mut Target,
        token: Option<&SecretString>,
    ) -> Result<Response<Result<Answer, UpstreamError>>, UpstreamError> {
        let bearer = token.map(|token| self.bearer(token)).transpose()?;
        let mut redirects = 0;
        loop {
            let make_attempt = || {
                let mut attempt = request.clone();
                *attempt.uri_mut() = target.uri.clone();
                if let Some(bearer) = &bearer {
                    attempt.headers_mut().insert(AUTHORIZATION, bearer.clone());
                }
                attempt
            };
            let (mut head, incoming) = self.client.send_made(make_attempt).await?.into_parts();
            let keeps_method = matches!(
                head.status,
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
            );
            if !keeps_method || redirects == MAX_REDIRECTS {
                self.sent.scrub_headers(&mut head.headers);
                let reply = Reply::new(incoming, &head.headers, &self.sent);
                let answer = reply.map(Answer::Reply).map_err(UpstreamError::unreachable);
                return Ok(Response::from_parts(head, answer));
            }
            let location = header_text(&head.headers, LOCATION);
            self.destination.follow(target, request.method(), &location)?;
            redirects += 1;
        }
    }

    fn bearer(&self, token: &SecretString) -> Result<HeaderValue, UpstreamError> {
        self.sent.record(token, TOKEN_PLACEHOLDER);
        sensitive_header(format!("Bearer {}", token.expose_secret())).ok_or_else(|| {
            UpstreamError::CredentialUnavailable("the token holds what a header can't".to_owned())
        })
    }

    /// What a 401 means: a sign-in is no remedy for a credential that someone has configured.
    async fn why_unauthorized(&self, credential: &Credential) -> UpstreamError {
        let is_configured = match credential {
            Credential::Token(_) => true,
            Credential::Connection(connection) if connection.has_pasted_token().await => true,
            _ => self.has_own_credential && !self.expects_sign_in,
        };
        if is_configured { UpstreamError::CredentialRejected } else { UpstreamError::NeedsSignIn }
    }
}

impl Credential {
    /// The bearer token to send.
    async fn token(&self) -> Result<Option<SecretString>, OAuthError> {
        match self {
            Self::None => Ok(None),
            Self::Token(token) => Ok(Some(token.clone())),
            Self::Connection(connection) => connection.token(None).await,
        }
    }
}

/// Fails for an answer that is not passed on: a redirect, or a challenge, which the connection
/// keeps for the next sign-in.
fn check_status(
    Parts { status, headers, .. }: &Parts,
    credential: &Credential,
) -> Result<(), UpstreamError> {
    if status.is_redirection() {
        let why = format!("the server redirects ({status}); configure the URL that it moved to");
        return Err(UpstreamError::Unreachable(why));
    }
    let challenge = &header_text(headers, WWW_AUTHENTICATE);
    let error = match *status {
        StatusCode::UNAUTHORIZED => UpstreamError::NeedsSignIn,
        StatusCode::FORBIDDEN if challenge::is_insufficient_scope(challenge) => {
            UpstreamError::ScopeNeeded(challenge::scopes(challenge))
        }
        _ => return Ok(()),
    };
    if let Credential::Connection(connection) = credential {
        connection.record_challenge(challenge);
    }
    Err(error)
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Cow<'_, str> {
    String::from_utf8_lossy(headers.get(name).map_or(&[], HeaderValue::as_bytes))
}
