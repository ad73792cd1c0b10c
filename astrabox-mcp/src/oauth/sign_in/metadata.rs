//! What a server and its provider publish about themselves, and what it must say.

use astrabox_core::agent::RelaxedChecks;
use astrabox_core::net::HttpUrl;
use serde::Deserialize;

use super::WHO_MAY_RELAX;
use crate::oauth::OAuthError;
use crate::oauth::answer::Lenient;

/// A server's metadata (RFC 9728).
#[derive(Deserialize)]
pub(super) struct ResourceMetadata {
    pub resource: String,
    authorization_servers: Option<Vec<String>>,
    /// The name that a draft of the RFC had for a single one.
    authorization_server: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
}

impl ResourceMetadata {
    /// Whether it is for this server, or for a path above it. A server that passed off another's
    /// metadata as its own would be sent tokens for that other.
    pub(super) fn describes(&self, server: &HttpUrl) -> bool {
        let Ok(resource) = self.resource.parse::<HttpUrl>() else { return false };
        let (resource, server) = (resource.as_url(), server.as_url());
        let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin()
            && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
    }

    /// The issuers of the providers that it names, in its order.
    pub(super) fn issuers(&self) -> impl Iterator<Item = &str> {
        let listed = self.authorization_servers.iter().flatten();
        listed.chain(&self.authorization_server).map(|issuer| issuer.trim())
    }
}

/// A provider's metadata (RFC 8414, or OpenID Connect Discovery).
#[derive(Default, Deserialize)]
pub(super) struct ProviderMetadata {
    #[serde(default)]
    pub issuer: String,
    /// The issuer that it was found under, which a relaxed check may let differ.
    #[serde(skip)]
    pub published_by: Option<HttpUrl>,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    #[serde(default)]
    pub registration_endpoint: Lenient<String>,
    #[serde(default)]
    pub revocation_endpoint: Lenient<String>,
    scopes_supported: Option<Vec<String>>,
    response_types_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: Lenient<bool>,
    #[serde(default)]
    pub client_id_metadata_document_supported: Lenient<bool>,
}

impl ProviderMetadata {
    /// The defaults of MCP 2025-03-26, for a server that is its own provider and publishes nothing.
    /// That revision requires PKCE of it.
    pub(super) fn assumed(origin: &str) -> Self {
        Self {
            issuer: origin.to_owned(),
            authorization_endpoint: format!("{origin}/authorize"),
            token_endpoint: format!("{origin}/token"),
            registration_endpoint: Lenient::Expected(format!("{origin}/register")),
            code_challenge_methods_supported: Some(vec!["S256".to_owned()]),
            ..Self::default()
        }
    }

    /// Refuses metadata that speaks for another issuer than the one it is published under (RFC
    /// 8414, section 3.3).
    pub(super) fn check_issuer(
        &self,
        named: &str,
        relax: &RelaxedChecks,
    ) -> Result<(), OAuthError> {
        let stated = &self.issuer;
        if stated.is_empty() {
            return Err(OAuthError::provider(format!(
                "the metadata of {named:.200} has no issuer"
            )));
        }
        let mut accepted = relax.stated_issuer.as_deref().into_iter().chain([named]);
        if accepted.any(|accepted| is_same_issuer(accepted, stated)) {
            return Ok(());
        }
        Err(OAuthError::provider(format!(
            "the metadata of {named:.200} states another issuer, {stated:.200}; if they are one \
             provider, set `oauth.relax.stated_issuer` to the latter, {WHO_MAY_RELAX}"
        )))
    }

    /// Refuses a provider that may not have the authorization code flow with PKCE. One that ignores
    /// PKCE would give tokens for a stolen code.
    pub(super) fn check_flow(&self, relax: &RelaxedChecks) -> Result<(), OAuthError> {
        let response_types = &self.response_types_supported;
        if response_types.is_some() && !lists(response_types, "code") {
            return Err(OAuthError::provider("the provider has no authorization code flow"));
        }
        match &self.code_challenge_methods_supported {
            methods if lists(methods, "S256") => Ok(()),
            Some(_) => Err(OAuthError::provider("the provider doesn't support PKCE with S256")),
            None if relax.unlisted_pkce => Ok(()),
            None => Err(OAuthError::provider(format!(
                "the provider doesn't say that it supports PKCE; if it does, set \
                 `oauth.relax.unlisted_pkce`, {WHO_MAY_RELAX}"
            ))),
        }
    }

    pub(super) fn lists_scope(&self, scope: &str) -> bool {
        lists(&self.scopes_supported, scope)
    }

    pub(super) fn lists_auth_method(&self, method: &str) -> bool {
        lists(&self.token_endpoint_auth_methods_supported, method)
    }
}

fn lists(list: &Option<Vec<String>>, wanted: &str) -> bool {
    list.iter().flatten().any(|item| item == wanted)
}

/// Issuers are compared as text, but a closing slash is ignored: with or without it, the metadata
/// is published at the same URL.
pub(super) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

pub(super) fn endpoint_url(endpoint: &str) -> Result<HttpUrl, OAuthError> {
    let no_url = |_| OAuthError::provider("the provider names an endpoint that is no HTTP URL");
    endpoint.parse().map_err(no_url)
}
