//! Finding a server's provider: from the server's challenge to its metadata, and on to the
//! provider's.

use astrabox_core::agent::OAuthSettings;
use astrabox_core::net::HttpUrl;
use astrabox_egress::HttpError;
use astrabox_egress::internal::Client;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::{Request, StatusCode};
use serde::de::DeserializeOwned;

use super::metadata::{ProviderMetadata, ResourceMetadata, endpoint_url, is_same_issuer};
use crate::oauth::answer::Answer;
use crate::oauth::transport::exchange;
use crate::oauth::{OAuthError, challenge};

/// Redirects that are followed for one document.
const REDIRECTS: usize = 4;
/// How many of the providers that a server names are tried.
const PROVIDERS: usize = 8;

const RESOURCE: &str = "/.well-known/oauth-protected-resource";
const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

pub(super) struct Discovery<'a> {
    pub client: &'a Client,
    pub server: HttpUrl,
    pub settings: &'a OAuthSettings,
}

pub(super) struct Discovered {
    /// The server's `WWW-Authenticate`. It is empty if the server sends none.
    pub challenge: String,
    /// The server's name for itself, to be sent to the provider exactly so.
    pub resource: String,
    /// The scopes that the server's metadata lists.
    pub scopes: Vec<String>,
    pub provider: ProviderMetadata,
}

impl Discovery<'_> {
    /// `last_challenge` is the one that a call was refused with, if any was.
    pub(super) async fn run(
        &self,
        last_challenge: Option<String>,
    ) -> Result<Discovered, OAuthError> {
        // A challenge in the middle of a session may not say where the metadata is.
        let (challenge, pointing) = match last_challenge {
            Some(last) if challenge::resource_metadata(&last).is_some() => (last.clone(), last),
            last => {
                let fresh = self.provoke_challenge().await?;
                (last.unwrap_or_else(|| fresh.clone()), fresh)
            }
        };
        let metadata = self.resource_metadata(challenge::resource_metadata(&pointing)).await?;
        let issuers: Vec<&str> = metadata.iter().flat_map(ResourceMetadata::issuers).collect();
        let provider = self.provider(&issuers).await?;
        let (resource, scopes) = match metadata {
            Some(metadata) => (metadata.resource, metadata.scopes_supported.unwrap_or_default()),
            None => (self.server.as_str().to_owned(), Vec::new()),
        };
        Ok(Discovered { challenge, resource, scopes, provider })
    }

    /// Asks the server for something harmless without a token. An SSE server takes only the GET,
    /// and many others only the POST.
    async fn provoke_challenge(&self) -> Result<String, HttpError> {
        let url = self.server.as_str();
        let ping = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
        let post = Request::post(url).header(CONTENT_TYPE, "application/json");
        for (request, body) in [(Request::get(url), ""), (post, ping)] {
            let request = request.header(ACCEPT, "application/json, text/event-stream");
            let response = exchange(self.client, request, body).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
                let challenges: Vec<&str> =
                    headers.filter_map(|value| value.to_str().ok()).collect();
                return Ok(challenges.join(", "));
            }
        }
        Ok(String::new())
    }

    /// The document that the challenge points at, or else one at a well-known place.
    async fn resource_metadata(
        &self,
        pointer: Option<&str>,
    ) -> Result<Option<ResourceMetadata>, OAuthError> {
        if let Some(url) = pointer.and_then(|pointer| self.server.join(pointer).ok())
            && let Some(metadata) = self.document::<ResourceMetadata>(url).await?
        {
            if !metadata.describes(&self.server) {
                return Err(OAuthError::provider(format!(
                    "the server at {} says that it is {:.200}; use that URL if it is the same server",
                    self.server, metadata.resource
                )));
            }
            return Ok(Some(metadata));
        }
        let path = path_of(&self.server);
        let places =
            [format!("{RESOURCE}{path}"), format!("{path}{RESOURCE}"), RESOURCE.to_owned()];
        for url in urls_at(&self.server, &places) {
            // A document at a guessed place may be another server's on the same host.
            if let Some(metadata) = self.document::<ResourceMetadata>(url).await?
                && metadata.describes(&self.server)
            {
                return Ok(Some(metadata));
            }
        }
        Ok(None)
    }

    /// The first of the named providers that publishes metadata and that the settings allow.
    async fn provider(&self, named: &[&str]) -> Result<ProviderMetadata, OAuthError> {
        let issuers = match (&self.settings.issuer, named) {
            (None, []) => return self.own_provider().await,
            (None, named) => named,
            (Some(only), [first, ..]) if !named.iter().any(|one| is_same_issuer(one, only)) => {
                return Err(OAuthError::provider(format!(
                    "the server names the provider {first:.200}, and `oauth.issuer` allows only {only}"
                )));
            }
            (Some(only), _) => &[only.as_str()],
        };
        for issuer in issuers.iter().take(PROVIDERS) {
            let issuer = without_well_known(issuer);
            if let Some(metadata) = self.provider_metadata(&endpoint_url(&issuer)?).await? {
                metadata.check_issuer(&issuer, &self.settings.relax)?;
                return Ok(metadata);
            }
        }
        let issuers = issuers.join(", ");
        Err(OAuthError::provider(format!("the provider {issuers:.200} publishes no metadata")))
    }

    /// Until MCP 2025-06-18, a server was its own provider.
    async fn own_provider(&self) -> Result<ProviderMetadata, OAuthError> {
        let origin = self.server.as_url().origin().ascii_serialization();
        let Some(metadata) = self.provider_metadata(&self.server).await? else {
            return Ok(ProviderMetadata::assumed(&origin));
        };
        if !is_same_issuer(&metadata.issuer, &format!("{origin}{}", path_of(&self.server))) {
            metadata.check_issuer(&origin, &self.settings.relax)?;
        }
        Ok(metadata)
    }

    /// Looks in the specification's three places, in its order, and then in two that are in use.
    async fn provider_metadata(
        &self,
        issuer: &HttpUrl,
    ) -> Result<Option<ProviderMetadata>, HttpError> {
        let path = path_of(issuer);
        let places = [
            format!("{OAUTH}{path}"),
            format!("{OPENID}{path}"),
            format!("{path}{OPENID}"),
            format!("{path}{OAUTH}"),
            OAUTH.to_owned(),
        ];
        for url in urls_at(issuer, &places) {
            if let Some(mut metadata) = self.document::<ProviderMetadata>(url).await? {
                metadata.published_by = Some(issuer.clone());
                return Ok(Some(metadata));
            }
        }
        Ok(None)
    }

    /// `None` for anything else at that URL, such as a web page. A document is believed because of
    /// where it is published, so no redirect to another origin is followed.
    async fn document<T: DeserializeOwned>(
        &self,
        mut url: HttpUrl,
    ) -> Result<Option<T>, HttpError> {
        for _ in 0..=REDIRECTS {
            let request = Request::get(url.as_str()).header(ACCEPT, "application/json");
            let response = exchange(self.client, request, "").await?;
            if !response.status().is_redirection() {
                return Ok(Answer::read(&response).parse());
            }
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) if next.as_url().origin() == url.as_url().origin() => url = next,
                _ => break,
            }
        }
        Ok(None)
    }
}

/// A URL's path without a closing slash, so it is empty for the root.
fn path_of(url: &HttpUrl) -> &str {
    url.as_url().path().trim_end_matches('/')
}

/// These paths on the origin of `base`, each once.
fn urls_at(base: &HttpUrl, paths: &[String]) -> Vec<HttpUrl> {
    let origin = base.as_url().origin().ascii_serialization();
    let mut urls = Vec::new();
    for url in paths.iter().filter_map(|path| format!("{origin}{path}").parse().ok()) {
        if !urls.contains(&url) {
            urls.push(url);
        }
    }
    urls
}

/// Some servers name the URL of their provider's metadata in place of its issuer.
fn without_well_known(issuer: &str) -> String {
    issuer.replacen(OAUTH, "", 1).replacen(OPENID, "", 1)
}
