//! Finds the sources that have moved since they were locked, and moves the lock after them.

mod names;
mod pin;
mod positions;
mod reading;

use astrabox_core::agent::Agent;
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics};
use astrabox_core::internal::{Inventory, SourceRequest};
use astrabox_core::review::Comparison;
use astrabox_skills::Lock;

use super::check::{self, Wanted};
use super::resolve::{ReadSource, Sources};
use super::{AstraBox, Finished, stop_if_past_limit};
use crate::Context;
use positions::Moves;
pub use positions::{Content, MovedSource};
use reading::{Reader, Variant, is_package, lock_of};

/// How an Agent's sources stand against its lock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outdated {
    /// The sources that have moved, and those that the lock lacks.
    pub moved: Vec<MovedSource>,
    /// An error for each source that couldn't be asked, or whose newest content can't be used.
    pub problems: Diagnostics,
}

/// A lock that has been moved, and what that changes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The lock to keep. It has all of the Agent's sources, and no others.
    pub lock: Lock,
    /// The sources that have moved, and those that are new to the lock.
    pub moved: Vec<MovedSource>,
    /// The keys of the sources that the Agent no longer has, and that have left the lock.
    pub dropped: Vec<String>,
    /// What differs for the Agent. Where a source's content is [`Content::Unknown`], all that it
    /// gives shows as new, and what it no longer gives doesn't show.
    pub changes: Comparison,
    /// The warnings of the Agent as it is now.
    pub warnings: Diagnostics,
}

impl AstraBox {
    /// Lists each source whose branch, tag or archive is no longer where the context's lock has it.
    /// What has moved is fetched, to tell whether the Agent's content has changed.
    ///
    /// This fails only for a faulty Agent. A source that fails costs no other its answer.
    pub async fn outdated(
        &self,
        agent: &Agent,
        context: &Context,
    ) -> Result<Outdated, Diagnostics> {
        let (wanted, problems) = self.gather_saved(agent, context).await?;
        problems.into_result(())?;
        let reader = Reader::new(self, &wanted, context);
        let mut requests = wanted.extensions.sources.clone();
        // A marketplace that is pinned may still lead to a branch.
        requests.retain(|request| request.source.revision.pin().is_none() || is_package(request));

        let (new, mut problems) = reader.at(&requests, Lock::default()).await;
        let mut moves = Moves::default();
        moves.add(&reader.as_locked(&requests).await, &new, reader.lock());
        for Variant { requests, .. } in reader.variants(agent, context) {
            let (variant, found) = reader.at(&requests, lock_of(&new)).await;
            moves.add(&reader.as_locked(&requests).await, &variant, reader.lock());
            problems.extend(other_errors(found, &problems));
        }
        let problems = problems.into_iter().filter(Diagnostic::is_error).collect();
        Ok(Outdated { moved: moves.into_list(), problems })
    }

    /// Moves the named sources to where their refs stand now, and keeps all others where the
    /// context's lock has them. Without names it moves all. Sources that the lock lacks are added,
    /// also under a profile that demands pins.
    ///
    /// A name is that of a Skill, a plugin, a subagent or a command, which moves the whole source
    /// that gives it; or a source, a repository, or an entry's pointer such as `/skills/0`. The new
    /// content gets every check of [`prepare`](Self::prepare). If the Agent names no program, its
    /// plugins are locked and compared as each program would read them.
    pub async fn update(
        &self,
        agent: &Agent,
        names: &[&str],
        context: &Context,
    ) -> Result<Update, Diagnostics> {
        let context = &*self.with_trusted_roots(context).await?;
        let (wanted, mut problems) = self.gather_saved(agent, context).await?;
        let requests = &wanted.extensions.sources;
        let reader = Reader::new(self, &wanted, context);
        let old = reader.as_locked(requests).await;
        let named = problems.absorb(names::find_sources(names, requests, &old, &reader).await);
        let stays = |request: &&SourceRequest| !named.contains(&request.key());
        let mut lock = reader.lock().only(requests.iter().filter(stays));

        let (new, mut fetch_problems) = reader.at(requests, lock.clone()).await;
        lock = lock.with(&lock_of(&new));
        let mut moves = Moves::default();
        moves.add(&old, &new, reader.lock());
        let mut variant_changes = Vec::new();
        for Variant { program, requests } in reader.variants(agent, context) {
            let before = reader.as_locked(&requests).await;
            let (after, found) = reader.at(&requests, lock.clone()).await;
            problems.extend(for_one_program(other_errors(found, &fetch_problems), program));
            lock = lock.with(&lock_of(&after));
            moves.add(&before, &after, reader.lock());
            variant_changes.push((program, plugins_in(&after).changes_since(&plugins_in(&before))));
        }
        let dropped = reader.dropped();
        let moved = moves.into_list();
        problems.extend(moved.iter().filter_map(warning_of_lost_content));

        let new = Sources::join(new, &wanted.agent, &mut fetch_problems);
        problems.extend(fetch_problems);
        let permissions = problems.absorb(check::permissions(self, &wanted, context).await);
        let old = Sources::join(old, &wanted.agent, &mut Diagnostics::new()).content;
        let (old, _) = wanted.extensions.resolve(old, permissions.grants.clone(), &context.target);
        let old = Inventory::new(&wanted.agent, &wanted.extensions, &old);
        let Finished { checked, .. } =
            self.finish(wanted, permissions, new, problems, context).await?;
        let mut changes = checked.inventory().changes_since(&old);
        for (program, own) in variant_changes {
            changes.add_for(program, own);
        }
        lock.keep_listed(&context.lock);
        Ok(Update { lock, moved, dropped, changes, warnings: checked.warnings })
    }

    async fn gather_saved(
        &self,
        agent: &Agent,
        context: &Context,
    ) -> Result<(Wanted<'_>, Diagnostics), Diagnostics> {
        let mut problems = agent.check_rules();
        stop_if_past_limit(&problems)?;
        Ok((check::gather(self, agent.clone(), context, &mut problems).await, problems))
    }
}

fn other_errors(found: Diagnostics, known: &Diagnostics) -> Diagnostics {
    found.into_iter().filter(|problem| problem.is_error() && !known.contains(problem)).collect()
}

/// What only another program would meet doesn't stop this one. A failure that may pass does, since
/// the lock would lack a pin that the other program needs.
fn for_one_program(errors: Diagnostics, program: &str) -> Diagnostics {
    let soften = |error: Diagnostic| match error.retryable {
        Some(true) => error,
        _ => error.into_warning(),
    };
    errors.into_iter().map(|error| soften(error).with_note(&format!("for {program}"))).collect()
}

fn plugins_in(read: &[ReadSource]) -> Inventory {
    Inventory::of_plugins(read.iter().flat_map(|source| &source.content.plugins))
}

fn warning_of_lost_content(moved: &MovedSource) -> Option<Diagnostic> {
    let from = moved.from.as_ref().filter(|_| moved.content == Content::Unknown)?;
    let message = format!(
        "{} can't be had at {} any more, so what it has lost since, such as a guard, doesn't show",
        moved.source,
        from.abbreviated()
    );
    let help = "review all of it, or see what `plan` would change in a home that has the old one";
    Some(Diagnostic::warning(Code::SourceNotFound, &moved.pointer, message, help))
}
