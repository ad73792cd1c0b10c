//! Which OAuth client a sign-in is made as: a given one, a metadata document, or a new one.

use astrabox_core::secret::ExposeSecret;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::json;
use url::{Host, Url};

use super::SignIn;
use super::metadata::{ProviderMetadata, endpoint_url};
use crate::oauth::answer::{Answer, Lenient};
use crate::oauth::transport::exchange;
use crate::oauth::{Connection, OAuthError};

/// The ways in which a client authenticates (RFC 7591, section 2).
const NO_SECRET: &str = "none";
const SECRET_IN_HEADER: &str = "client_secret_basic";
const SECRET_IN_BODY: &str = "client_secret_post";

pub(super) struct OAuthClient {
    pub id: String,
    pub secret: Option<String>,
    pub secret_in_body: bool,
}

/// A registration endpoint's answer (RFC 7591, section 3.2.1).
#[derive(Deserialize)]
struct Registered {
    client_id: String,
    #[serde(default)]
    client_secret: Lenient<String>,
    #[serde(default)]
    token_endpoint_auth_method: Lenient<String>,
}

impl Connection {
    pub(super) async fn choose_client(
        &self,
        sign_in: &SignIn,
        provider: &ProviderMetadata,
        scopes: &[String],
    ) -> Result<OAuthClient, OAuthError> {
        if let Some(id) = &self.0.settings.client_id {
            let secret =
                sign_in.client_secret.as_ref().map(|secret| secret.expose_secret().to_owned());
            let secret_in_body = takes_secret_only_in_body(provider);
            return Ok(OAuthClient { id: id.clone(), secret, secret_in_body });
        }
        if let Some(url) = &sign_in.client_metadata_url
            && provider.client_id_metadata_document_supported.value() == Some(true)
        {
            return Ok(OAuthClient { id: url.to_string(), secret: None, secret_in_body: false });
        }
        self.register(sign_in, provider, scopes).await
    }

    /// Registers a client for this one sign-in, so that it always has the right redirect URI and
    /// is never one that the provider has forgotten.
    async fn register(
        &self,
        sign_in: &SignIn,
        provider: &ProviderMetadata,
        scopes: &[String],
    ) -> Result<OAuthClient, OAuthError> {
        let Some(endpoint) = provider.registration_endpoint.text() else {
            return Err(not_registered("the provider has no endpoint for that"));
        };
        let methods = [NO_SECRET, SECRET_IN_HEADER, SECRET_IN_BODY];
        let method = methods.into_iter().find(|method| provider.lists_auth_method(method));
        let mut wanted = json!({
            "client_name": sign_in.client_name,
            "application_type": application_type(&sign_in.redirect_uri),
            "redirect_uris": [sign_in.redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.unwrap_or(NO_SECRET),
        });
        if !scopes.is_empty() {
            wanted["scope"] = scopes.join(" ").into();
        }
        let request = Request::post(endpoint_url(&endpoint)?.as_str())
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json");
        let answer = Answer::read(&exchange(&self.0.client, request, wanted.to_string()).await?);
        let Some(registered) = answer.parse::<Registered>() else {
            return Err(not_registered(&format!("the provider answered {}", answer.describe())));
        };
        let secret_in_body = match registered.token_endpoint_auth_method.text().as_deref() {
            Some(SECRET_IN_HEADER) => false,
            // Figma says `none`, gives a secret all the same, and then demands it.
            Some(SECRET_IN_BODY | NO_SECRET) => true,
            _ => takes_secret_only_in_body(provider),
        };
        let secret = registered.client_secret.text();
        Ok(OAuthClient { id: registered.client_id, secret, secret_in_body })
    }
}

fn takes_secret_only_in_body(provider: &ProviderMetadata) -> bool {
    provider.lists_auth_method(SECRET_IN_BODY) && !provider.lists_auth_method(SECRET_IN_HEADER)
}

/// OpenID Connect providers allow a redirect to the person's own machine only for `native`.
fn application_type(redirect_uri: &str) -> &'static str {
    let Ok(url) = Url::parse(redirect_uri) else { return "native" };
    let is_local = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => true,
    };
    if is_local || !matches!(url.scheme(), "http" | "https") { "native" } else { "web" }
}

fn not_registered(why: &str) -> OAuthError {
    OAuthError::provider(format!(
        "no client could be registered ({why}); register one with the provider, and set \
         `oauth.client_id`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_to_a_web_site_makes_a_web_client() {
        assert_eq!(application_type("https://app.example.com/callback"), "web");
        for local in ["http://localhost:1/", "http://127.0.0.1/", "http://[::1]/", "app://done"] {
            assert_eq!(application_type(local), "native", "{local}");
        }
    }
}
