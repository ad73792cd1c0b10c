//! Fetches some directories of one commit into the cache.
//!
//! That takes one request for the trees and one for what they show to be wanted. Each link out of
//! that may cost one more. After an earlier commit, the first request often brings all that is new.

use std::collections::BTreeSet;
use std::sync::Arc;

use astrabox_core::files::Digest;
use astrabox_core::net::Pin;
use git2::Oid;
use tracing::{Instrument, info_span};

use super::round::{Destination, Outcome, Round, Wanted};
use crate::cache::{EntryKey, KnownContents};
use crate::failure::Failure;
use crate::source::files::NodeId;
use crate::source::git::{CommitFiles, Earlier, Objects, Session, object_id};

/// Requests for content in one commit.
const ROUNDS: usize = 16;

/// The outcome of each wanted directory. Only files that the cache lacks are asked for.
pub(super) async fn fetch(
    session: &mut Session,
    pin: &Pin,
    wanted: Vec<Wanted>,
    destination: &Destination,
) -> Vec<Outcome> {
    let cache = destination.cache.clone();
    let keys: Vec<EntryKey> = wanted.iter().map(|wanted| wanted.key).collect();
    let Some(&EntryKey { scope, .. }) = keys.first() else { return Vec::new() };
    let read_known = move |objects: &mut Objects| {
        let mut known = KnownContents::default();
        keys.iter().filter_map(|key| cache.latest(key)).for_each(|bundle| known.add(&bundle));
        let trees = cache.trees(scope).and_then(|trees| Earlier::load(trees, known.len(), objects));
        Ok((Arc::new(known), trees))
    };
    let (known, earlier) = session.with_objects(read_known).await.unwrap_or_default();
    let with_known = Destination { known: known.clone(), ..destination.clone() };
    let outcomes = fetch_into(session, pin, earlier, wanted.clone(), &with_known).await;
    if outcomes.iter().all(|(_, outcome)| outcome.is_ok()) {
        keep_trees(session, pin, earlier, scope, destination).await;
    } else if !known.is_sound() {
        return fetch_into(session, pin, None, wanted, destination).await;
    }
    outcomes
}

/// If they can't be kept, the next commit only takes longer.
async fn keep_trees(
    session: &mut Session,
    pin: &Pin,
    earlier: Option<Earlier>,
    scope: Digest,
    destination: &Destination,
) {
    let Destination { cache, budget, .. } = destination.clone();
    let commit = object_id(pin);
    let keep = move |objects: &mut Objects| match Earlier::store(earlier, commit?, objects) {
        Some(trees) => Ok(cache.put_trees(scope, &trees, &budget)?),
        None => Ok(()),
    };
    let _ = session.with_objects(keep).await;
}

async fn fetch_into(
    session: &mut Session,
    pin: &Pin,
    earlier: Option<Earlier>,
    wanted: Vec<Wanted>,
    destination: &Destination,
) -> Vec<Outcome> {
    let mut progress = Round { incomplete: wanted, ..Round::default() };
    if let Err(failure) = complete(session, pin, earlier, &mut progress, destination).await {
        let failed = progress.incomplete.iter().map(|wanted| (wanted.task, Err(failure.clone())));
        progress.done.extend(failed);
    }
    progress.done
}

async fn complete(
    session: &mut Session,
    pin: &Pin,
    earlier: Option<Earlier>,
    progress: &mut Round,
    destination: &Destination,
) -> Result<(), Failure> {
    destination.budget.check()?;
    let commit = object_id(pin)?;
    session.fetch_trees(commit, earlier).instrument(info_span!("trees")).await?;
    let mut asked = BTreeSet::new();
    for _ in 0..ROUNDS {
        let destination = destination.clone();
        let route = session.route();
        let wanted = progress.incomplete.clone();
        let store = move |objects: &mut Objects| {
            let files =
                CommitFiles::open(objects, &destination.known, commit)?.ok_or_else(|| {
                    Failure::protocol("it doesn't hold the commit that was asked for")
                })?;
            let round = destination.store(&files, |_| NodeId::ROOT, wanted, &route)?;
            let missing: BTreeSet<Oid> =
                round.missing.iter().map(|node| files.object_id(*node)).collect();
            Ok((round, missing))
        };
        let (round, missing) = session.with_objects(store).instrument(info_span!("store")).await?;
        progress.done.extend(round.done);
        progress.incomplete = round.incomplete;
        if progress.incomplete.is_empty() {
            return Ok(());
        }
        if session.has_skipped_a_file() {
            return Err(Failure::file_too_large());
        }
        if missing.is_subset(&asked) {
            let why = "it lacks objects that were asked for, or they don't match their ids";
            return Err(Failure::protocol(why));
        }
        let ids = Vec::from_iter(missing.iter().copied());
        session
            .fetch_objects(commit, &ids)
            .instrument(info_span!("objects", count = ids.len()))
            .await?;
        asked.extend(missing);
    }
    Err(Failure::limit("its links lead through too many other directories"))
}
