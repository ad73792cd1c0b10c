//! Gives each source that a lock lacks its pin, and moves none.

use astrabox_core::agent::Agent;
use astrabox_core::diagnostic::Diagnostics;
use astrabox_core::internal::{SourceRequest, check_portability};
use astrabox_core::net::{Repository, Revision};
use astrabox_skills::Lock;
use futures_util::future::join;

use super::reading::{Reader, Variant, lock_of};
use super::{for_one_program, other_errors};
use crate::Context;
use crate::pipeline::resolve::Sources;
use crate::pipeline::{AstraBox, Checked, check, stop_if_past_limit};

impl AstraBox {
    /// Checks an Agent with all that it fetches, and returns the lock of its sources. `problems`
    /// are those of reading it.
    pub(crate) async fn pin(
        &self,
        agent: Agent,
        mut problems: Diagnostics,
        context: &Context,
    ) -> Result<(Checked, Lock), Diagnostics> {
        stop_if_past_limit(&problems)?;
        let wanted = check::gather(self, agent.clone(), context, &mut problems).await;
        let reader = Reader::new(self, &wanted, context);
        let reading = reader.at(&wanted.extensions.sources, reader.lock().clone());
        let (permissions, (read, mut fetch_problems)) =
            join(check::permissions(self, &wanted, context), reading).await;
        let permissions = problems.absorb(permissions);

        let mut lock = lock_of(&read);
        for Variant { program, requests } in reader.variants(&agent, context) {
            let (read, found) = reader.at(&requests, reader.lock().clone().with(&lock)).await;
            problems.extend(for_one_program(other_errors(found, &fetch_problems), program));
            lock = lock.with(&lock_of(&read));
        }
        lock.keep_listed(&context.lock);

        let sources = Sources::join(read, &wanted.agent, &mut fetch_problems);
        problems.extend(fetch_problems);
        if wanted.program.is_none() && !problems.has_errors() {
            problems.extend(check_portability(&wanted.agent, &self.programs, &context.target));
        }
        Ok((self.finish(wanted, permissions, sources, problems, context).await?.checked, lock))
    }

    /// Whether the Agent may have a source that could be pinned, and that the context's lock lacks.
    pub(crate) async fn may_lack_pins(&self, agent: &Agent, context: &Context) -> bool {
        // Only reading a local path tells a plain directory, which has no pin, from a repository.
        let is_unlocked = context.lock == Lock::default();
        let may_have_pin = |request: &&SourceRequest| {
            is_unlocked
                || matches!(request.source.repository, Repository::Remote(_))
                || request.source.revision != Revision::Default
        };
        let sources = self.sources_of(agent, context).await;
        sources.iter().filter(may_have_pin).any(|request| !context.lock.holds(request))
    }

    /// The pins of a lock that this Agent has no use for in this context. They are for the default
    /// entries of another.
    pub(crate) async fn pins_of_others(
        &self,
        lock: &Lock,
        agent: &Agent,
        context: &Context,
    ) -> Lock {
        lock.clone().without(&lock.only(&self.sources_of(agent, context).await))
    }

    async fn sources_of(&self, agent: &Agent, context: &Context) -> Vec<SourceRequest> {
        // Whatever is wrong with it, preparing it will say.
        let wanted = check::gather(self, agent.clone(), context, &mut Diagnostics::new()).await;
        wanted.extensions.sources
    }
}
