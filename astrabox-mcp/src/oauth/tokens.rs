//! A connection's tokens, and the two requests that are made with them.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use astrabox_core::detect;
use astrabox_core::secret::{ExposeSecret, SecretString};
use astrabox_egress::internal::Client;
use serde::{Deserialize, Serialize};

use super::OAuthError;
use super::answer::{Answer, Lenient};
use super::grant::Grant;

/// A token is refreshed this many seconds before it expires, or halfway if it is short-lived.
const REFRESH_MARGIN: u64 = 30;

/// The errors by which providers say that a refresh token will never work again. The first three
/// are RFC 6749's; then come Entra's, GitHub's and Slack's.
const FINAL_REFUSALS: [&str; 8] = [
    "invalid_grant",
    "invalid_client",
    "unauthorized_client",
    "interaction_required",
    "bad_refresh_token",
    "invalid_refresh_token",
    "token_expired",
    "token_revoked",
];

/// What a [`TokenStore`](super::TokenStore) keeps for one connection. It serializes with its
/// secrets in the clear, for the store to encrypt; `Debug` shows none.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    access_token: String,
    /// When to refresh, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refresh_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refresh_token: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) scopes: Vec<String>,
    /// `None` for a token that the person pasted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) grant: Option<Grant>,
    /// Until when, in seconds since 1970, someone who is spending the refresh token may still store
    /// the new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    being_spent_until: Option<u64>,
}

/// What became of the tokens at the provider. Here they are forgotten in every case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Revocation {
    /// There were no tokens.
    NotSignedIn,
    /// The provider revoked the tokens.
    Revoked,
    /// The provider offers no revocation, so the tokens stay valid there until they expire.
    Unsupported,
    /// The provider was asked and failed, for this reason.
    Failed(String),
}

/// A token endpoint's answer (RFC 6749, section 5.1).
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenAnswer {
    access_token: Lenient<String>,
    expires_in: Lenient<f64>,
    refresh_token: Lenient<String>,
    scope: Lenient<String>,
}

impl TokenAnswer {
    fn of(answer: &Answer) -> Option<Self> {
        /// Where Slack puts a person's tokens, when there are none for a bot.
        #[derive(Deserialize)]
        struct Nested {
            authed_user: TokenAnswer,
        }
        let flat = answer.parse::<Self>().filter(|flat| flat.access_token.text().is_some());
        flat.or_else(|| Some(answer.parse::<Nested>()?.authed_user))
    }

    /// A lifetime of zero is some providers' way to say that a token doesn't expire.
    fn refresh_at(&self) -> Option<u64> {
        let lifetime = self.expires_in.value().filter(|seconds| *seconds >= 1.0)? as u64;
        Some(now().saturating_add(lifetime - (lifetime / 2).min(REFRESH_MARGIN)))
    }

    /// GitHub and Slack separate scopes with commas.
    fn scopes(&self) -> Option<Vec<String>> {
        let granted = self.scope.text()?;
        let scopes = granted.split([' ', ',']).filter(|scope| !scope.is_empty());
        Some(scopes.map(str::to_owned).collect())
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

#[cfg_attr(not(any(feature = "gateway", feature = "broker")), expect(dead_code))]
impl Tokens {
    pub(super) fn fixed(token: &SecretString) -> Self {
        Self {
            access_token: token.expose_secret().to_owned(),
            refresh_at: None,
            refresh_token: None,
            scopes: Vec::new(),
            grant: None,
            being_spent_until: None,
        }
    }

    /// From a token endpoint's answer. `asked` are the scopes that were asked for.
    pub(super) fn issued(
        answer: &Answer,
        asked: &[String],
        grant: Grant,
    ) -> Result<Self, OAuthError> {
        let no_token = || OAuthError::provider("the provider sent no token");
        let answer = TokenAnswer::of(answer).ok_or_else(no_token)?;
        Ok(Self {
            access_token: answer.access_token.text().ok_or_else(no_token)?,
            refresh_at: answer.refresh_at(),
            refresh_token: answer.refresh_token.text(),
            scopes: answer.scopes().unwrap_or_else(|| asked.to_vec()),
            grant: Some(grant),
            being_spent_until: None,
        })
    }

    /// What is kept of a sign-in that the provider has ended: which provider has the client's
    /// secret, if it has one.
    pub(super) fn ended(&self) -> Option<Self> {
        let grant = self.grant.clone().filter(|grant| grant.client_secret.is_some())?;
        Some(Self { grant: Some(grant), ..Self::fixed(&"".into()) })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.access_token.is_empty()
    }

    pub(super) fn access_token(&self) -> SecretString {
        self.access_token.as_str().into()
    }

    /// The same tokens, marked as being spent for this long.
    pub(super) fn being_spent(&self, time: Duration) -> Self {
        Self { being_spent_until: Some(now() + time.as_secs()), ..self.clone() }
    }

    pub(super) fn unmarked(&self) -> Self {
        Self { being_spent_until: None, ..self.clone() }
    }

    pub(super) fn is_being_spent(&self) -> bool {
        self.being_spent_until.is_some_and(|until| now() < until)
    }

    pub(super) fn has_refresh_token_of(&self, other: &Self) -> bool {
        self.refresh_token == other.refresh_token
    }

    pub(super) fn can_refresh(&self) -> bool {
        self.refresh_token.is_some()
    }

    /// A token that can't be refreshed is used until the server rejects it.
    pub(super) fn is_usable(&self, rejected: Option<&str>) -> bool {
        let is_due = self.can_refresh() && self.refresh_at.is_some_and(|time| time <= now());
        !is_due && rejected != Some(&self.access_token)
    }

    pub(super) async fn refresh(&self, client: &Client) -> Result<Self, OAuthError> {
        let (Some(grant), Some(token)) = (&self.grant, &self.refresh_token) else {
            return Err(OAuthError::NeedsSignIn);
        };
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", token)];
        // Without `resource`, only the scopes say which server the new token is for.
        let scopes = self.scopes.join(" ");
        if grant.resource.is_none() && !scopes.is_empty() {
            form.push(("scope", &scopes));
        }
        let answer = grant.request_tokens(client, &form).await?;
        if answer.error_code().is_some_and(|code| FINAL_REFUSALS.contains(&code)) {
            return Err(OAuthError::NeedsSignIn);
        }
        if !answer.is_success() {
            let why = answer.describe();
            return Err(OAuthError::provider(format!("the provider refused a refresh ({why})")));
        }
        let mut new = Self::issued(&answer, &self.scopes, grant.clone())?;
        // A provider that doesn't rotate refresh tokens sends none.
        new.refresh_token.get_or_insert_with(|| token.clone());
        Ok(new)
    }

    pub(super) async fn revoke(&self, client: &Client) -> Revocation {
        let Some(grant @ Grant { revocation_endpoint: Some(endpoint), .. }) = &self.grant else {
            return Revocation::Unsupported;
        };
        let refresh = self.refresh_token.iter().map(|token| (token, "refresh_token"));
        let mut outcome = Revocation::Unsupported;
        for (token, kind) in refresh.chain([(&self.access_token, "access_token")]) {
            let form = [("token", token.as_str()), ("token_type_hint", kind)];
            let answer = match grant.post(client, endpoint, &form).await {
                Ok(answer) => answer,
                Err(error) => return Revocation::Failed(error.to_string()),
            };
            // Revoking a refresh token may end its access token too, which is then unknown.
            let is_gone_already = outcome == Revocation::Revoked
                && matches!(answer.error_code(), Some("invalid_token" | "token_revoked"));
            if answer.is_success() {
                outcome = Revocation::Revoked;
            } else if !is_gone_already && answer.error_code() != Some("unsupported_token_type") {
                let why = detect::redact(&answer.describe());
                return Revocation::Failed(format!("the provider answered {why}"));
            }
        }
        outcome
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("scopes", &self.scopes).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use http::Response;
    use serde_json::json;

    use super::*;

    fn issued(body: &impl ToString) -> Result<Tokens, OAuthError> {
        let grant = Grant {
            token_endpoint: "https://auth.example.com/token".parse().unwrap(),
            revocation_endpoint: None,
            resource: None,
            client_id: String::new(),
            client_secret: None,
            secret_in_body: false,
        };
        let answer = Answer::read(&Response::new(body.to_string().into_bytes()));
        Tokens::issued(&answer, &["asked".to_owned()], grant)
    }

    #[test]
    fn a_lifetime_may_be_a_number_or_text() {
        for lifetime in [json!(3600), json!("3600"), json!(3599.5)] {
            let tokens = issued(&json!({ "access_token": "a", "expires_in": lifetime })).unwrap();
            assert!(tokens.refresh_at.unwrap().abs_diff(now() + 3600 - REFRESH_MARGIN) < 60);
        }
    }

    #[test]
    fn an_odd_optional_field_does_not_lose_the_refresh_token() {
        let answer =
            json!({ "access_token": "a", "refresh_token": "r", "scope": ["x"], "expires_in": -1 });
        let tokens = issued(&answer).unwrap();
        assert_eq!(tokens.refresh_token.as_deref(), Some("r"));
        assert_eq!(tokens.refresh_at, None);
        assert_eq!(tokens.scopes, vec!["asked".to_owned()]);
    }

    #[test]
    fn a_repeated_key_does_not_lose_the_refresh_token() {
        let json = r#"{"access_token": "a", "scope": "x", "scope": "x", "refresh_token": "r"}"#;
        assert_eq!(issued(&json).unwrap().refresh_token.as_deref(), Some("r"));
    }

    #[test]
    fn granted_scopes_may_be_separated_by_commas() {
        let tokens = issued(&json!({ "access_token": "a", "scope": "repo, gist" })).unwrap();
        assert_eq!(tokens.scopes, ["repo", "gist"]);
    }

    #[test]
    fn an_answer_without_a_token_is_refused() {
        for answer in [json!({}), json!({ "access_token": "" }), json!("text")] {
            assert!(matches!(issued(&answer), Err(OAuthError::Provider(_))), "{answer}");
        }
    }
}
