//! The URL that a person's browser is sent to (RFC 6749, section 4.1.1).

use std::collections::BTreeMap;

use astrabox_core::net::HttpUrl;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::metadata::endpoint_url;
use crate::oauth::OAuthError;
use crate::oauth::grant::Grant;

pub(super) struct Page {
    pub url: HttpUrl,
    /// What the provider hands back, to show which sign-in the browser returns from.
    pub state: String,
    pub code_verifier: String,
}

impl Page {
    pub(super) fn new(
        endpoint: &HttpUrl,
        grant: &Grant,
        redirect_uri: &str,
        scopes: &[String],
        configured: &BTreeMap<String, String>,
    ) -> Result<Self, OAuthError> {
        let state = random_text()?;
        let code_verifier = random_text()?;
        let code_challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&code_verifier));
        let scope = scopes.join(" ");

        // Each source of parameters overrides those before it.
        let mut url = endpoint.as_url().clone();
        let in_endpoint: Vec<(String, String)> = url.query_pairs().into_owned().collect();
        let mut parameters =
            BTreeMap::from_iter(asking_for_refresh_token(endpoint).iter().copied());
        parameters.extend(in_endpoint.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        parameters.extend(configured.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        parameters.extend([
            ("response_type", "code"),
            ("client_id", &grant.client_id),
            ("redirect_uri", redirect_uri),
            ("state", &state),
            ("code_challenge", &code_challenge),
            ("code_challenge_method", "S256"),
        ]);
        if !scope.is_empty() {
            parameters.insert("scope", &scope);
        }
        if let Some(resource) = &grant.resource {
            parameters.insert("resource", resource);
        }
        url.query_pairs_mut().clear().extend_pairs(parameters);
        Ok(Self { url: endpoint_url(url.as_str())?, state, code_verifier })
    }
}

/// The parameters without which some providers give a token for an hour or so, and no way to renew
/// it. The others ignore a parameter that they don't know (RFC 6749, section 3.1).
fn asking_for_refresh_token(endpoint: &HttpUrl) -> &'static [(&'static str, &'static str)] {
    match endpoint.as_url().host_str() {
        // Google gives a refresh token only when it has just asked for consent.
        Some("accounts.google.com") => &[("access_type", "offline"), ("prompt", "consent")],
        Some("www.dropbox.com") => &[("token_access_type", "offline")],
        _ => &[("access_type", "offline")],
    }
}

fn random_text() -> Result<String, OAuthError> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| {
        OAuthError::provider(format!("the system gives no random numbers: {error}"))
    })?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values_in_page(endpoint: &str, name: &str) -> Vec<String> {
        let endpoint: HttpUrl = endpoint.parse().unwrap();
        let grant = Grant {
            token_endpoint: endpoint.clone(),
            revocation_endpoint: None,
            resource: None,
            client_id: "ours".to_owned(),
            client_secret: None,
            secret_in_body: false,
        };
        let page = Page::new(&endpoint, &grant, "app://done", &[], &BTreeMap::new()).unwrap();
        let pairs = page.url.as_url().query_pairs();
        pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
    }

    #[test]
    fn only_google_is_asked_for_consent_anew() {
        assert_eq!(values_in_page("https://accounts.google.com/auth", "prompt"), ["consent"]);
        assert_eq!(values_in_page("https://auth.example.com/auth", "prompt"), [""; 0]);
    }

    #[test]
    fn the_endpoints_own_query_stays_but_overrides_nothing() {
        let endpoint = "https://auth.example.com/auth?p=policy&client_id=theirs";
        assert_eq!(values_in_page(endpoint, "p"), ["policy"]);
        assert_eq!(values_in_page(endpoint, "client_id"), ["ours"]);
    }
}
