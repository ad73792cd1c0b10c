//! What stands at an address in the home, and whether it is ours.

use serde_json::Value;

use super::Surveyor;
use crate::diagnostic::Diagnostic;
use crate::files::Digest;
use crate::home::ledger::{Address, Fingerprint};
use crate::home::trees::{self, TreeKind};
use crate::program::ConfigFile;

/// What stands at an address.
#[derive(Default)]
pub(super) struct Found {
    pub is_present: bool,
    /// For an entry of a configuration file, its value.
    pub value: Option<Value>,
    /// What we wrote there, if the address is ours.
    pub written: Option<Fingerprint>,
    /// How it compares with that, or else with what is wanted.
    pub state: State,
}

/// How what stands at an address compares with a fingerprint.
#[derive(Clone, Copy, Default)]
pub(super) struct State {
    /// Whether the program would load what was written.
    pub is_intact: bool,
    /// Whether replacing it would cost someone's work.
    pub has_user_edits: bool,
    /// Whether all that was written is there, whatever was added.
    pub is_complete: bool,
    /// Whether it is a link into a store.
    pub is_link: bool,
    /// For a tree, its value for the stat cache.
    pub stat_digest: Option<Digest>,
}

impl Found {
    /// Whether the user has an entry of their own there.
    pub(super) fn is_the_users(&self) -> bool {
        self.is_present && self.written.is_none()
    }
}

impl Surveyor<'_> {
    pub(super) fn look_at_value(
        &mut self,
        address: &Address,
        file: &ConfigFile,
        wanted: Option<&Fingerprint>,
    ) -> Result<Found, Diagnostic> {
        let value = match &address.selector {
            Some(selector) => self.configs.get(&address.path, file, selector)?,
            None => None,
        };
        let digest = value.as_ref().map(Digest::of_value);
        let found = self.look(address, wanted, |content| {
            let is_intact = digest == Some(content.digest);
            State {
                is_intact,
                is_complete: is_intact,
                has_user_edits: digest.is_some() && !is_intact,
                ..State::default()
            }
        });
        Ok(Found { is_present: value.is_some(), value, ..found })
    }

    pub(super) fn look_at_tree(
        &self,
        address: &Address,
        kind: TreeKind,
        wanted: Option<&Fingerprint>,
    ) -> Result<Found, Diagnostic> {
        let is_present = self.view.metadata(&address.path)?.is_some();
        let cached_stat_digest = self.stats_before.0.get(&address.path).copied();
        let found = self.look(address, wanted, |content| {
            let (Some(home), true) = (self.view.home, is_present) else { return State::default() };
            let comparison =
                trees::compare(&home.dir, &address.path, content, kind, cached_stat_digest);
            State {
                is_intact: comparison.is_intact,
                is_complete: comparison.is_complete,
                is_link: comparison.is_link,
                has_user_edits: comparison.has_user_edits,
                stat_digest: comparison.stat_digest,
            }
        });
        Ok(Found { is_present, ..found })
    }

    fn look(
        &self,
        address: &Address,
        wanted: Option<&Fingerprint>,
        compare: impl Fn(&Fingerprint) -> State,
    ) -> Found {
        let record = self.ledger_before.entries.get(address);
        // A run that was killed has made its write if the home holds what it intended.
        if let Some(intended) = record.and_then(|record| record.intended.as_ref()) {
            let state = compare(intended);
            if state.is_complete {
                return Found { written: Some(intended.clone()), state, ..Found::default() };
            }
        }
        let written = record.and_then(|record| record.written.clone());
        let state = written.as_ref().or(wanted).map(compare).unwrap_or_default();
        Found { written, state, ..Found::default() }
    }
}
