//! Fetches some directories of one commit into the cache.
//!
//! That takes one request for the trees and one for what they show to be wanted. Each link out of
//! that may cost one more.

use std::collections::BTreeSet;
use std::sync::Arc;

use astrabox_core::net::Pin;
use git2::Oid;
use tracing::{Instrument, info_span};

use super::round::{Destination, Outcome, Round, Wanted};
use crate::cache::{EntryKey, KnownContents};
use crate::failure::Failure;
use crate::source::files::NodeId;
use crate::source::git::{CommitFiles, Objects, Session, object_id};
use crate::unblock;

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
    let read_known = move || {
        let mut known = KnownContents::default();
        keys.iter().filter_map(|key| cache.latest(key)).for_each(|bundle| known.add(&bundle));
        Ok(Arc::new(known))
    };
    let known = unblock(read_known).await.unwrap_or_default();
    let outcomes = fetch_into(
        session,
        pin,
        wanted.clone(),
        &Destination { known: known.clone(), ..destination.clone() },
    )
    .await;
    if outcomes.iter().all(|(_, outcome)| outcome.is_ok()) || known.is_sound() {
        return outcomes;
    }
    fetch_into(session, pin, wanted, destination).await
}

async fn fetch_into(
    session: &mut Session,
    pin: &Pin,
    wanted: Vec<Wanted>,
    destination: &Destination,
) -> Vec<Outcome> {
    let mut progress = Round { incomplete: wanted, ..Round::default() };
    if let Err(failure) = complete(session, pin, &mut progress, destination).await {
        let failed = progress.incomplete.iter().map(|wanted| (wanted.task, Err(failure.clone())));
        progress.done.extend(failed);
    }
    progress.done
}

async fn complete(
    session: &mut Session,
    pin: &Pin,
    progress: &mut Round,
    destination: &Destination,
) -> Result<(), Failure> {
    destination.budget.check()?;
    let commit = object_id(pin)?;
    session.fetch_trees(commit).instrument(info_span!("trees")).await?;
    let mut asked = BTreeSet::new();
    for _ in 0..ROUNDS {
        let destination = destination.clone();
        let route = session.route();
        let wanted = progress.incomplete.clone();
        let store = move |objects: &Objects| {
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
