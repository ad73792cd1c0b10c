//! The authorization code flow with PKCE, through the guard.
//!
//! To begin, [`discover`] finds the provider, [`client`] decides who asks it, and [`page`] makes
//! the URL for the person's browser. [`callback`] ends the sign-in when the browser comes back.

mod callback;
mod client;
mod discover;
mod metadata;
mod page;
mod pending;

use std::collections::BTreeSet;
use std::time::SystemTime;

use astrabox_core::agent::Template;
use astrabox_core::net::HttpUrl;
use astrabox_core::secret::SecretString;
use astrabox_egress::HttpError;

use super::grant::Grant;
use super::{Connection, OAuthError, Tokens, challenge};
use callback::ExpectedIssuer;
use discover::{Discovered, Discovery};
use page::Page;
pub use pending::{MemorySignInStore, PendingSignIn, SignInStore};

/// The scope that asks for a refresh token, at a provider that lists it.
const OFFLINE_ACCESS: &str = "offline_access";

/// How every error that asks for an `oauth.relax` setting ends.
const WHO_MAY_RELAX: &str = "in an administrator's server or your own mcp.json";

/// How to sign in.
///
/// The client is the server's `oauth.client_id`; or else the metadata document, if the provider
/// takes those; or else one that is registered on the spot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignIn {
    /// Where the provider sends the browser back to.
    pub redirect_uri: String,
    /// The name that the provider shows.
    pub client_name: String,
    /// The scopes that the person chose, in place of the server's `oauth.scopes`.
    pub scopes: Vec<String>,
    /// The URL of the embedder's client metadata document.
    pub client_metadata_url: Option<HttpUrl>,
    /// The secret that goes with `oauth.client_id`.
    pub client_secret: Option<SecretString>,
}

impl SignIn {
    /// A sign-in that ends at this URL.
    pub fn new(redirect_uri: impl Into<String>) -> Self {
        Self {
            redirect_uri: redirect_uri.into(),
            client_name: "AstraBox".to_owned(),
            scopes: Vec::new(),
            client_metadata_url: None,
            client_secret: None,
        }
    }
}

impl Connection {
    /// Finds the server's provider, and returns the URL to send the person's browser to.
    ///
    /// After a call that needed more permissions, it asks for those and the ones granted before.
    pub async fn begin(&self, sign_in: &SignIn) -> Result<HttpUrl, OAuthError> {
        let settings = &self.0.settings;
        let challenge = self.0.account.challenge.lock().clone();
        let discovery = Discovery { client: &self.0.client, server: self.server_url()?, settings };
        let found = discovery.run(challenge).await?;
        found.provider.check_flow(&settings.relax)?;
        // The policy holds for the endpoint that the browser goes to as well.
        let page_endpoint = self.admit(&found.provider.authorization_endpoint).await?;
        let token_endpoint = self.admit(&found.provider.token_endpoint).await?;

        let previous = self.load_even_if_ended().await?;
        let scopes = self.scopes(sign_in, &found, previous.as_ref());
        let client = self.choose_client(sign_in, &found.provider, &scopes).await?;
        let grant = Grant {
            token_endpoint,
            revocation_endpoint: found
                .provider
                .revocation_endpoint
                .text()
                .and_then(|url| url.parse().ok()),
            resource: if settings.relax.omit_resource { None } else { Some(found.resource) },
            client_id: client.id,
            client_secret: client.secret,
            secret_in_body: client.secret_in_body,
        };
        if let Some(previous) = previous.and_then(|tokens| tokens.grant) {
            self.check_secret_stays_with_provider(&previous, &grant)?;
        }

        let redirect_uri = sign_in.redirect_uri.clone();
        let page = Page::new(&page_endpoint, &grant, &redirect_uri, &scopes, &settings.parameters)?;
        let pending = PendingSignIn {
            id: PendingSignIn::id_for(&page.state),
            person: self.person().to_owned(),
            expires_at: SystemTime::now() + pending::TIMEOUT,
            server: self.0.key.server.clone(),
            settings: settings.clone(),
            policy: self.0.policy.clone(),
            issuer: ExpectedIssuer::new(&found.provider, &page_endpoint, &settings.relax),
            redirect_uri,
            code_verifier: page.code_verifier,
            grant,
            scopes,
        };
        self.0.oauth.0.sign_ins.put(pending).await.map_err(OAuthError::Store)?;
        Ok(page.url)
    }

    fn server_url(&self) -> Result<HttpUrl, OAuthError> {
        let template = self.0.key.server.parse::<Template>().ok();
        let url = template.as_ref().and_then(|template| template.as_literal()?.parse().ok());
        url.ok_or_else(|| {
            OAuthError::provider("a server with a reference in its URL can't use OAuth")
        })
    }

    /// Holds one of the provider's endpoints to the policy.
    async fn admit(&self, endpoint: &str) -> Result<HttpUrl, OAuthError> {
        let url = metadata::endpoint_url(endpoint)?;
        self.0.oauth.0.dialer.admit(&self.0.policy, &url).await.map_err(HttpError::from)?;
        Ok(url)
    }

    /// The scopes that the person chose, or else the server's entry, or else the server.
    fn scopes(
        &self,
        sign_in: &SignIn,
        found: &Discovered,
        previous: Option<&Tokens>,
    ) -> Vec<String> {
        let challenged = challenge::scopes(&found.challenge);
        let choices = [&sign_in.scopes, &self.0.settings.scopes, &challenged, &found.scopes];
        let mut scopes =
            choices.into_iter().find(|scopes| !scopes.is_empty()).cloned().unwrap_or_default();
        if challenge::is_insufficient_scope(&found.challenge) {
            if let Some(granted) = previous {
                scopes.extend_from_slice(&granted.scopes);
            }
            scopes.extend(challenged);
        }
        // Alone, it would take the place of the provider's default scopes.
        if !scopes.is_empty() && found.provider.lists_scope(OFFLINE_ACCESS) {
            scopes.push(OFFLINE_ACCESS.to_owned());
        }
        let mut seen = BTreeSet::new();
        scopes.retain(|scope| seen.insert(scope.clone()));
        scopes
    }

    /// A server decides which provider it names, and could name one of its own to learn a client's
    /// secret. Without `oauth.issuer`, the secret belongs to the provider that last took it.
    fn check_secret_stays_with_provider(
        &self,
        previous: &Grant,
        new: &Grant,
    ) -> Result<(), OAuthError> {
        let settings = &self.0.settings;
        let is_unbound = settings.client_id.is_some() && settings.issuer.is_none();
        let is_same_client = new.client_secret.is_some() && new.client_id == previous.client_id;
        if is_unbound && is_same_client && new.token_endpoint != previous.token_endpoint {
            return Err(OAuthError::provider(format!(
                "the client's secret belongs to the provider at {}, and the server now names one \
                 at {}; if that is right, set `oauth.issuer`",
                previous.token_endpoint, new.token_endpoint
            )));
        }
        Ok(())
    }
}
