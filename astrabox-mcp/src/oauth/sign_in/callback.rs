//! The end of a sign-in: the browser comes back, and its code is exchanged for tokens.

use astrabox_core::agent::RelaxedChecks;
use astrabox_core::net::HttpUrl;
use astrabox_egress::internal::Client;
use serde::{Deserialize, Serialize};
use url::Url;

use super::WHO_MAY_RELAX;
use super::metadata::ProviderMetadata;
use super::pending::PendingSignIn;
use crate::oauth::{Connection, OAuth, OAuthError, TokenKey, Tokens};

/// Who must have answered (RFC 9207). A provider could otherwise send the browser to another's
/// page, and be handed the code that the other issues.
#[derive(Serialize, Deserialize)]
pub(super) struct ExpectedIssuer {
    issuer: String,
    /// Whether the provider's metadata says that it sends `iss`.
    promises_iss: bool,
    /// Whether the page is on the issuer's origin, or is excused from that.
    is_page_trusted: bool,
}

impl ExpectedIssuer {
    pub(super) fn new(provider: &ProviderMetadata, page: &HttpUrl, relax: &RelaxedChecks) -> Self {
        let issuer = Url::parse(&provider.issuer);
        let is_own_page = issuer.is_ok_and(|issuer| issuer.origin() == page.as_url().origin())
            || provider.published_by.as_ref().is_some_and(|publisher| publisher.same_origin(page));
        Self {
            issuer: provider.issuer.clone(),
            promises_iss: provider.authorization_response_iss_parameter_supported.value()
                == Some(true),
            is_page_trusted: is_own_page || relax.missing_iss,
        }
    }

    fn check(&self, iss: Option<&str>) -> Result<(), OAuthError> {
        let issuer = &self.issuer;
        let message = match iss {
            Some(iss) if iss == issuer => return Ok(()),
            Some(iss) => format!("the sign-in was begun at {issuer:.200}, and {iss:.200} answered"),
            None if self.promises_iss => {
                format!("the answer lacks the `iss` that {issuer:.200} says it sends")
            }
            None if self.is_page_trusted => return Ok(()),
            None => format!(
                "the sign-in page is not on the origin of {issuer:.200}, and its answer doesn't say \
                 whose it is; if the page is that provider's, set `oauth.relax.missing_iss`, \
                 {WHO_MAY_RELAX}"
            ),
        };
        Err(OAuthError::provider(message))
    }
}

impl OAuth {
    /// Ends a sign-in with the URL that the browser came back to, and stores the tokens.
    ///
    /// `person` is whoever's session the browser has. It must be who began, or someone could have
    /// another person approve their sign-in. A begun sign-in lasts 15 minutes.
    pub async fn finish(&self, person: &str, callback_url: &str) -> Result<Connection, OAuthError> {
        let url =
            Url::parse(callback_url).map_err(|_| OAuthError::provider("the callback is no URL"))?;
        let id = PendingSignIn::id_for(&parameter(&url, "state").unwrap_or_default());
        let pending = self.0.sign_ins.take(&id).await.map_err(OAuthError::Store)?;
        let Some(pending) =
            pending.filter(|pending| pending.person == person && !pending.has_lapsed())
        else {
            let message = "this sign-in wasn't begun by this person, or has lapsed";
            return Err(OAuthError::provider(message));
        };
        // Not even an error is shown if it may be another provider's.
        pending.issuer.check(parameter(&url, "iss").as_deref())?;
        let key = TokenKey::new(person, &pending.server);
        let connection = self.connection_for(key, pending.settings.clone(), pending.policy.clone());
        let tokens = pending.exchange(&code_in(&url)?, &connection.0.client).await?;
        connection.replace(&tokens).await?;
        *connection.0.account.challenge.lock() = None;
        Ok(connection)
    }
}

impl PendingSignIn {
    async fn exchange(&self, code: &str, client: &Client) -> Result<Tokens, OAuthError> {
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &self.code_verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        let answer = self.grant.request_tokens(client, &form).await?;
        if !answer.is_success() {
            return Err(declined(&answer.describe()));
        }
        Tokens::issued(&answer, &self.scopes, self.grant.clone())
    }
}

fn code_in(callback: &Url) -> Result<String, OAuthError> {
    match (parameter(callback, "error"), parameter(callback, "error_description")) {
        (Some(error), Some(description)) => {
            Err(declined(&format!("{error:.80}: {description:.300}")))
        }
        (Some(error), None) => Err(declined(&format!("{error:.80}"))),
        (None, _) => parameter(callback, "code").ok_or_else(|| declined("it sent no code")),
    }
}

fn declined(why: &str) -> OAuthError {
    // RFC 8707's error for a `resource`, and Entra's older one.
    if why.contains("invalid_target") || why.contains("AADSTS901002") {
        return OAuthError::provider(format!(
            "the provider declined: {why}; if it takes no `resource`, set \
             `oauth.relax.omit_resource`, {WHO_MAY_RELAX}"
        ));
    }
    OAuthError::provider(format!("the provider declined: {why}"))
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
