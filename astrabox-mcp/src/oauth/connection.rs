//! One person's connection to one server, and how its token is kept fresh.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use astrabox_core::agent::OAuthSettings;
use astrabox_core::diagnostic::{BackendError, Diagnostic};
use astrabox_core::net::HttpUrl;
use astrabox_core::secret::{ExposeSecret, SecretString};
use astrabox_egress::Policy;
use astrabox_egress::internal::Client;
use parking_lot::Mutex;

use super::{OAuth, OAuthError, Revocation, TokenKey, Tokens, challenge};

/// How long tokens are used without asking the store. Another process may sign in or out.
const CACHE_TIME: Duration = Duration::from_secs(1);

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
    cached: Mutex<Option<CachedTokens>>,
    /// Locked to change the tokens. It holds refreshed ones that the store has yet to take.
    unsaved: tokio::sync::Mutex<Option<Tokens>>,
    /// The server's last `WWW-Authenticate`.
    pub challenge: Mutex<Option<String>>,
}

struct CachedTokens {
    tokens: Arc<Tokens>,
    loaded_at: Instant,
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
        let Some(tokens) = unsaved.take().or(self.load_even_if_ended().await?) else {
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

    async fn save(&self, tokens: Option<&Tokens>) -> Result<(), OAuthError> {
        *self.0.account.cached.lock() = None;
        self.0.oauth.0.store.save(&self.0.key, tokens).await.map_err(OAuthError::Store)
    }

    async fn lock_store(&self) -> Result<Box<dyn Send>, OAuthError> {
        self.0.oauth.0.store.lock(&self.0.key).await.map_err(OAuthError::Store)
    }
}

#[cfg_attr(not(any(feature = "gateway", feature = "broker")), expect(dead_code))]
impl Connection {
    /// Whether its tokens are for a server at this scheme, host and port.
    pub(crate) fn is_for(&self, origin: &HttpUrl) -> bool {
        let rest = self.0.key.server.strip_prefix(origin.as_str().trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }

    /// Keeps the server's challenge for the next sign-in.
    pub(crate) fn record_challenge(&self, challenge: &str) {
        let challenge = if challenge.is_empty() { None } else { Some(challenge.to_owned()) };
        *self.0.account.challenge.lock() = challenge;
    }

    /// Whether the person gave a token of their own, in place of a sign-in.
    pub(crate) async fn has_pasted_token(&self) -> bool {
        matches!(self.load().await, Ok(Some(tokens)) if tokens.grant.is_none())
    }

    /// A token that hasn't expired and isn't the one just `rejected`; `None` before a sign-in.
    pub(crate) async fn token(
        &self,
        rejected: Option<&SecretString>,
    ) -> Result<Option<SecretString>, OAuthError> {
        let rejected = rejected.map(|token| token.expose_secret().to_owned());
        if let Some(tokens) = self.cached_tokens()
            && tokens.is_usable(rejected.as_deref())
        {
            return Ok(Some(tokens.access_token()));
        }
        // A refresh spends the old token, so it runs to its end even if the call is cancelled.
        let connection = self.clone();
        let task =
            tokio::spawn(async move { connection.current_tokens(rejected.as_deref()).await });
        let panicked =
            |error| OAuthError::Store(BackendError::permanent(Diagnostic::internal(error)));
        let tokens = task.await.map_err(panicked)??;
        Ok(tokens.map(|tokens| tokens.access_token()))
    }

    fn cached_tokens(&self) -> Option<Arc<Tokens>> {
        let cached = self.0.account.cached.lock();
        let recent = cached.as_ref().filter(|cached| cached.loaded_at.elapsed() < CACHE_TIME);
        recent.map(|cached| cached.tokens.clone())
    }

    /// The store's tokens, refreshed first if they can't be used.
    async fn current_tokens(
        &self,
        rejected: Option<&str>,
    ) -> Result<Option<Arc<Tokens>>, OAuthError> {
        let mut unsaved = self.0.account.unsaved.lock().await;
        let mut tokens = self.load().await?;
        let is_stale = tokens.as_ref().is_some_and(|tokens| !tokens.is_usable(rejected));
        if is_stale || unsaved.is_some() {
            tokens = self.refresh_and_save(&mut unsaved, rejected).await?;
        }
        let tokens = tokens.map(Arc::new);
        let cached =
            tokens.clone().map(|tokens| CachedTokens { tokens, loaded_at: Instant::now() });
        *self.0.account.cached.lock() = cached;
        Ok(tokens)
    }

    /// New tokens stay in `unsaved` until the store has taken them, since the old ones are spent.
    async fn refresh_and_save(
        &self,
        unsaved: &mut Option<Tokens>,
        rejected: Option<&str>,
    ) -> Result<Option<Tokens>, OAuthError> {
        let _store_lock = self.lock_store().await?;
        if unsaved.is_none() {
            // Another process may have refreshed them while this one waited for the lock.
            match self.load().await? {
                Some(old) if !old.is_usable(rejected) => *unsaved = Some(self.refresh(&old).await?),
                stored => return Ok(stored),
            }
        }
        self.save(unsaved.as_ref()).await?;
        Ok(unsaved.take())
    }

    /// Tokens whose refresh the provider refuses for good are forgotten.
    async fn refresh(&self, old: &Tokens) -> Result<Tokens, OAuthError> {
        let refreshed = old.refresh(&self.0.client).await;
        if matches!(refreshed, Err(OAuthError::NeedsSignIn)) && old.can_refresh() {
            self.save(old.ended().as_ref()).await?;
        }
        refreshed
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("person", &self.person()).finish_non_exhaustive()
    }
}
