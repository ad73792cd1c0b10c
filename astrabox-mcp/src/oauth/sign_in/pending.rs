//! Sign-ins that have begun, and wait for a person's browser to come back.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use astrabox_core::agent::OAuthSettings;
use astrabox_core::diagnostic::BackendError;
use astrabox_core::files::Digest;
use astrabox_egress::Policy;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::callback::ExpectedIssuer;
use crate::oauth::grant::Grant;

/// How long a person has to approve.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Sign-ins that one person may have begun in a [`MemorySignInStore`].
const SIGN_INS_OF_A_PERSON: usize = 16;

/// Keeps sign-ins between their beginning and their end. Replicas that share one can each finish
/// what another has begun.
#[async_trait]
pub trait SignInStore: Send + Sync {
    /// Keeps a sign-in under its [`id`](PendingSignIn::id), at least until it expires.
    async fn put(&self, sign_in: PendingSignIn) -> Result<(), BackendError>;

    /// Removes a sign-in and returns it, in one atomic step: of two who ask at once, one gets it.
    async fn take(&self, id: &str) -> Result<Option<PendingSignIn>, BackendError>;
}

/// What a [`SignInStore`] keeps. It serializes with its secrets in the clear, for the store to
/// encrypt; `Debug` shows none.
#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    pub(super) id: String,
    pub(super) person: String,
    pub(super) expires_at: SystemTime,
    /// The rest of the connection: its server's URL, settings and policy.
    pub(super) server: String,
    pub(super) settings: OAuthSettings,
    pub(super) policy: Policy,
    pub(super) issuer: ExpectedIssuer,
    pub(super) redirect_uri: String,
    /// The secret whose digest the provider's page was given (RFC 7636).
    pub(super) code_verifier: String,
    pub(super) grant: Grant,
    /// The scopes that were asked for.
    pub(super) scopes: Vec<String>,
}

/// Keeps sign-ins in this process. Past 16 of one person's, the oldest lapses.
#[derive(Debug, Default)]
pub struct MemorySignInStore(Mutex<HashMap<String, PendingSignIn>>);

impl PendingSignIn {
    /// The id of the sign-in that has this `state` parameter.
    pub(super) fn id_for(state: &str) -> String {
        Digest::of(state).to_string()
    }

    /// What it is kept under: 64 hexadecimal digits, from which its `state` can't be told.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The person who began it.
    pub fn person(&self) -> &str {
        &self.person
    }

    /// When it lapses, and may be deleted.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.expires_at <= SystemTime::now()
    }
}

impl fmt::Debug for PendingSignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSignIn").field("person", &self.person).finish_non_exhaustive()
    }
}

#[async_trait]
impl SignInStore for MemorySignInStore {
    async fn put(&self, new: PendingSignIn) -> Result<(), BackendError> {
        let mut all = self.0.lock();
        all.retain(|_, pending| !pending.has_lapsed());
        let own = all.values().filter(|pending| pending.person == new.person);
        if own.clone().count() >= SIGN_INS_OF_A_PERSON
            && let Some(oldest) = own.min_by_key(|pending| pending.expires_at)
        {
            let oldest = oldest.id.clone();
            all.remove(&oldest);
        }
        all.insert(new.id.clone(), new);
        Ok(())
    }

    async fn take(&self, id: &str) -> Result<Option<PendingSignIn>, BackendError> {
        Ok(self.0.lock().remove(id))
    }
}
