//! One person's connection to one server.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use astrabox_core::agent::OAuthSettings;
use astrabox_core::secret::SecretString;
use astrabox_egress::Policy;
use astrabox_egress::internal::Client;
use parking_lot::Mutex;

use super::{OAuth, OAuthError, Revocation, TokenKey, Tokens, challenge};

/// One person's connection to one server. Cheap to clone.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub oauth: OAuth,
    pub key: TokenKey,
    #[cfg_attr(not(feature = "oauth"), expect(dead_code))]
    pub settings: OAuthSettings,
    #[cfg_attr(not(feature = "oauth"), expect(dead_code))]
    pub policy: Policy,
    pub client: Client,
    pub account: Arc<Account>,
}

/// What all connections of one person to one server share.
#[derive(Default)]
pub(super) struct Account {
    pub cached: Mutex<Option<CachedTokens>>,
    /// Locked to change the tokens. It holds refreshed ones that the store has yet to take.
    pub unsaved: tokio::sync::Mutex<Option<Unsaved>>,
    /// The server's last `WWW-Authenticate`.
    pub challenge: Mutex<Option<String>>,
}

#[cfg_attr(not(any(feature = "gateway", feature = "broker")), expect(dead_code))]
pub(super) struct CachedTokens {
    pub tokens: Arc<Tokens>,
    pub loaded_at: Instant,
}

#[cfg_attr(not(any(feature = "gateway", feature = "broker")), expect(dead_code))]
pub(super) struct Unsaved {
    /// What the store still has.
    pub spent: Tokens,
    pub new: Tokens,
}

impl Connection {
    /// The person whose connection this is.
    pub fn person(&self) -> &str {
        &self.0.key.person
    }

    /// Whether the store holds tokens for this connection.
    pub async fn is_signed_in(&self) -> Result<bool, OAuthError> {
        Ok(self.load().await?.is_some())
    }

    /// The scopes that the server has last said a call lacks. `begin` asks for them if it runs in
    /// the same process; elsewhere, give them as `SignIn::scopes`.
    pub fn needed_scopes(&self) -> Vec<String> {
        let last = self.0.account.challenge.lock();
        last.as_deref()
            .filter(|last| challenge::is_insufficient_scope(last))
            .map(challenge::scopes)
            .unwrap_or_default()
    }

    /// Signs in with a token that the person has, such as a personal access token.
    pub async fn save_token(&self, token: &SecretString) -> Result<(), OAuthError> {
        self.replace(&Tokens::fixed(token)).await
    }

    /// Forgets the tokens, and asks the provider to revoke them (RFC 7009).
    pub async fn sign_out(&self) -> Result<Revocation, OAuthError> {
        let mut unsaved = self.0.account.unsaved.lock().await;
        let _store_lock = self.lock_store().await?;
        let Some(tokens) =
            unsaved.take().map(|unsaved| unsaved.new).or(self.load_even_if_ended().await?)
        else {
            return Ok(Revocation::NotSignedIn);
        };
        self.save(None).await?;
        if tokens.has_ended() {
            return Ok(Revocation::NotSignedIn);
        }
        Ok(tokens.revoke(&self.0.client).await)
    }

    pub(super) async fn load(&self) -> Result<Option<Tokens>, OAuthError> {
        Ok(self.load_even_if_ended().await?.filter(|tokens| !tokens.has_ended()))
    }

    pub(super) async fn load_even_if_ended(&self) -> Result<Option<Tokens>, OAuthError> {
        self.0.oauth.0.store.load(&self.0.key).await.map_err(OAuthError::Store)
    }

    /// Stores the tokens of a new sign-in, in place of any others.
    pub(super) async fn replace(&self, tokens: &Tokens) -> Result<(), OAuthError> {
        let mut unsaved = self.0.account.unsaved.lock().await;
        let _store_lock = self.lock_store().await?;
        *unsaved = None;
        self.save(Some(tokens)).await
    }

    pub(super) async fn save(&self, tokens: Option<&Tokens>) -> Result<(), OAuthError> {
        *self.0.account.cached.lock() = None;
        self.0.oauth.0.store.save(&self.0.key, tokens).await.map_err(OAuthError::Store)
    }

    pub(super) async fn lock_store(&self) -> Result<Box<dyn Send>, OAuthError> {
        self.0.oauth.0.store.lock(&self.0.key).await.map_err(OAuthError::Store)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("person", &self.person()).finish_non_exhaustive()
    }
}
