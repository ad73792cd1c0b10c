//! Sign-ins that have begun, and wait for a person's browser to come back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::callback::ExpectedIssuer;
use crate::oauth::Connection;
use crate::oauth::grant::Grant;

/// How long a person has to approve.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Sign-ins that one person may have begun. Beyond that the oldest lapses.
const SIGN_INS_OF_A_PERSON: usize = 16;

/// By their `state` parameter.
#[derive(Default)]
pub(in crate::oauth) struct PendingSignIns(Mutex<HashMap<String, PendingSignIn>>);

pub(super) struct PendingSignIn {
    pub connection: Connection,
    pub issuer: ExpectedIssuer,
    pub redirect_uri: String,
    /// The secret whose digest the provider's page was given (RFC 7636).
    pub code_verifier: String,
    pub grant: Grant,
    /// The scopes that were asked for.
    pub scopes: Vec<String>,
    pub begun: Instant,
}

impl PendingSignIns {
    pub(super) fn insert(&self, state: String, new: PendingSignIn) {
        let mut all = self.0.lock();
        all.retain(|_, pending| pending.begun.elapsed() < TIMEOUT);
        let person = new.connection.person();
        let own = all.iter().filter(|(_, pending)| pending.connection.person() == person);
        if own.clone().count() >= SIGN_INS_OF_A_PERSON
            && let Some((oldest, _)) = own.min_by_key(|(_, pending)| pending.begun)
        {
            let oldest = oldest.clone();
            all.remove(&oldest);
        }
        all.insert(state, new);
    }

    /// Ends a sign-in, and returns it if this person began it and it hasn't lapsed.
    pub(super) fn take(&self, state: &str, person: &str) -> Option<PendingSignIn> {
        let pending = self.0.lock().remove(state)?;
        let is_valid = pending.connection.person() == person && pending.begun.elapsed() < TIMEOUT;
        is_valid.then_some(pending)
    }
}
