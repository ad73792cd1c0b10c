//! How the gateway and the broker get a token that is fresh.
//!
//! A refresh token may be spent only once, by anyone who shares the store. So a refresh holds the
//! store's lock, and marks the stored tokens before it asks the provider. Should the store then
//! fail to take the new ones, the mark keeps others from spending the old one again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use astrabox_core::diagnostic::{BackendError, Diagnostic};
use astrabox_core::net::HttpUrl;
use astrabox_core::secret::{ExposeSecret, SecretString};

use super::connection::{CachedTokens, Unsaved};
use super::{Connection, OAuthError, Tokens};

/// How long tokens are used without asking the store. Another process may sign in or out.
const CACHE_TIME: Duration = Duration::from_secs(1);
/// How long a mark holds. After that its maker is taken to have died, and trying the old token is
/// all that is left.
const MARK_TIME: Duration = Duration::from_secs(120);
/// Between two tries to store new tokens.
const SAVE_PAUSE: Duration = Duration::from_secs(1);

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
        unsaved: &mut Option<Unsaved>,
        rejected: Option<&str>,
    ) -> Result<Option<Tokens>, OAuthError> {
        let _store_lock = self.lock_store().await?;
        // Another process may have refreshed them, or signed in or out, while this one waited.
        let stored = self.load().await?;
        if let Some(Unsaved { spent, new }) = unsaved
            && stored.as_ref().is_some_and(|stored| stored.has_refresh_token_of(spent))
        {
            self.save(Some(new)).await?;
            return Ok(unsaved.take().map(|saved| saved.new));
        }
        *unsaved = None;
        let old = match stored {
            Some(old) if !old.is_usable(rejected) => old,
            stored => return Ok(stored),
        };
        let new = self.refresh(&old).await?;
        if let Err(error) = self.save(Some(&new)).await {
            *unsaved = Some(Unsaved { spent: old, new });
            self.keep_saving();
            return Err(error);
        }
        Ok(Some(new))
    }

    /// Tokens whose refresh the provider refuses for good are forgotten.
    async fn refresh(&self, old: &Tokens) -> Result<Tokens, OAuthError> {
        if !old.can_refresh() {
            return Err(OAuthError::NeedsSignIn);
        }
        if old.is_being_spent() {
            let why = "another process has refreshed the tokens, and has yet to store them";
            return Err(OAuthError::Store(BackendError::transient(why)));
        }
        self.save(Some(&old.being_spent(MARK_TIME))).await?;
        let refreshed = old.refresh(&self.0.client).await;
        match refreshed {
            Ok(_) => {}
            Err(OAuthError::NeedsSignIn) => self.save(old.ended().as_ref()).await?,
            Err(_) => self.save(Some(&old.unmarked())).await?,
        }
        refreshed
    }

    /// Others wait for the new tokens, whether or not this process is asked for them again.
    fn keep_saving(&self) {
        let connection = self.clone();
        let started = Instant::now();
        tokio::spawn(async move {
            while started.elapsed() < MARK_TIME {
                tokio::time::sleep(SAVE_PAUSE).await;
                if connection.current_tokens(None).await.is_ok() {
                    break;
                }
            }
        });
    }
}
