//! The stages in order, one file each.
//!
//! ```text
//! document --check--> Agent --resolve--> Resolved --plan--> Plan
//! ```
//!
//! Each stage returns its value and its problems, and none stops the next: the valid parts of a
//! faulty Agent get every check. No stage changes an earlier one's value.

mod check;
mod fingerprint;
mod hosts;
mod outcome;
mod plan;
mod resolve;
mod update;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use astrabox_core::agent::Agent;
use astrabox_core::audit::Audit;
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use astrabox_core::document::Document;
use astrabox_core::files::Digest;
use astrabox_core::internal::{Recorder, check_portability};
use astrabox_core::net::TrustedRoots;
use astrabox_core::plan::Plan;
use astrabox_core::program::Registry;
use astrabox_core::secret::Vault;
use astrabox_egress::Dialer;
use astrabox_skills::Lock;
use astrabox_skills::internal::{Fetcher, UsedCredential};
use futures_util::future::{join, join_all};
use tracing::{Instrument, info_span};

use crate::catalog::Catalog;
use crate::{Builder, Context};
use check::{Permissions, Wanted};
pub use outcome::{Checked, Prepared};
use resolve::Sources;
pub use update::{Content, MovedSource, Outdated, Update};

/// Checks and prepares Agents. Cheap to clone; make one and share it.
#[derive(Clone)]
pub struct AstraBox {
    pub(crate) programs: Arc<Registry>,
    pub(crate) fetcher: Fetcher,
    pub(crate) dialer: Dialer,
    pub(crate) vault: Arc<dyn Vault>,
    pub(crate) catalog: Option<Arc<dyn Catalog>>,
    pub(crate) audit: Audit,
}

impl AstraBox {
    /// Starts from the defaults.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The programs that Agents may name.
    pub fn programs(&self) -> &Registry {
        &self.programs
    }

    /// Says whether a document is a valid Agent that its program honours and the profile allows.
    /// It resolves names, and fetches nothing. If no program is named, each one that would refuse
    /// the Agent is a warning.
    pub async fn check(
        &self,
        document: &Document,
        context: &Context,
    ) -> Result<Checked, Diagnostics> {
        let (agent, problems) = Agent::read(document, context.program.as_deref())?;
        match self
            .check_agent(agent, problems, context)
            .instrument(info_span!("check", tenant = context.tenant()))
            .await
        {
            Ok(checked) => Ok(checked.located_in(document)),
            Err(problems) => Err(document.locate(problems)),
        }
    }

    /// Like [`check`](Self::check), for an Agent that was saved.
    pub async fn recheck(&self, agent: &Agent, context: &Context) -> Result<Checked, Diagnostics> {
        let problems = agent.check_rules();
        stop_if_past_limit(&problems)?;
        self.check_agent(agent.clone(), problems, context)
            .instrument(info_span!("check", tenant = context.tenant()))
            .await
    }

    /// Checks an Agent again, since hosts, profiles and catalogs change, and fetches what it names.
    pub async fn prepare(&self, agent: &Agent, context: &Context) -> Result<Prepared, Diagnostics> {
        let problems = agent.check_rules();
        stop_if_past_limit(&problems)?;
        self.prepare_agent(agent.clone(), problems, context)
            .instrument(info_span!("prepare", tenant = context.tenant()))
            .await
    }

    /// Checks and prepares in one go, so that the problems of both come at once.
    pub async fn prepare_document(
        &self,
        document: &Document,
        context: &Context,
    ) -> Result<Prepared, Diagnostics> {
        let (agent, problems) = Agent::read(document, context.program.as_deref())?;
        match self
            .prepare_agent(agent, problems, context)
            .instrument(info_span!("prepare", tenant = context.tenant()))
            .await
        {
            Ok(prepared) => Ok(prepared.located_in(document)),
            Err(problems) => Err(document.locate(problems)),
        }
    }

    /// The [`input_fingerprint`](Checked::input_fingerprint) of an Agent that is still allowed. Its
    /// sources' hosts aren't looked up, since what is cached needs none of them.
    pub(crate) async fn allowed_inputs(
        &self,
        agent: &Agent,
        context: &Context,
    ) -> Result<Digest, Diagnostics> {
        let mut problems = agent.check_rules();
        stop_if_past_limit(&problems)?;
        let wanted = check::gather(self, agent.clone(), context, &mut problems).await;
        let permissions = problems.absorb(check::permissions(self, &wanted, context).await);
        problems.into_result(wanted.fingerprint(&permissions, context))
    }

    /// Whether an Agent with these inputs would be prepared in the same way now. Its caller must
    /// still have each git credential that its sources were read with.
    pub(crate) async fn is_current(&self, prepared: &Prepared, inputs: Digest) -> bool {
        if prepared.input_fingerprint() != inputs {
            return false;
        }
        let caller = &prepared.context.target.caller;
        let checks = prepared.credentials.iter().map(|used| used.is_current(&*self.vault, caller));
        !join_all(checks).await.contains(&false)
    }

    pub(crate) fn recorder(&self, context: &Context) -> Recorder {
        Recorder::new(&self.audit, &context.target.caller, context.sandbox.as_deref())
    }

    /// An Agent is checked by planning it, so that what is accepted and what is written can't
    /// drift apart. The plan lacks what would be fetched, and is thrown away.
    async fn check_agent(
        &self,
        agent: Agent,
        mut problems: Diagnostics,
        context: &Context,
    ) -> Result<Checked, Diagnostics> {
        let wanted = check::gather(self, agent, context, &mut problems).await;
        let (permissions, sources) = join(
            check::permissions(self, &wanted, context),
            resolve::check_sources(self, &wanted, context),
        )
        .await;
        let permissions = problems.absorb(permissions);
        let sources = problems.absorb(sources);
        if wanted.program.is_none() && !problems.has_errors() {
            problems.extend(check_portability(&wanted.agent, &self.programs, &context.target));
        }
        Ok(self.finish(wanted, permissions, sources, problems, context).await?.checked)
    }

    async fn prepare_agent(
        &self,
        agent: Agent,
        mut problems: Diagnostics,
        context: &Context,
    ) -> Result<Prepared, Diagnostics> {
        let context = &*self.with_trusted_roots(context).await?;
        let wanted = check::gather(self, agent, context, &mut problems).await;
        if wanted.agent.program.is_empty()
            && !problems.iter().any(|problem| problem.path.as_str() == "/program")
        {
            let help =
                "add `program`, or name one beside the Agent: `--program`, or `Context::program`";
            let message = "an Agent is prepared for one program, and none is named";
            problems.push(Diagnostic::error(Code::InvalidRequest, &Pointer::ROOT, message, help));
        }
        let (permissions, sources) = join(
            check::permissions(self, &wanted, context),
            resolve::fetch_sources(self, &wanted, context),
        )
        .await;
        let permissions = problems.absorb(permissions);
        let sources = problems.absorb(sources);
        let Finished { checked, plan, lock, credentials } =
            self.finish(wanted, permissions, sources, problems, context).await?;
        let plan =
            plan.ok_or_else(|| Diagnostic::internal("an Agent without a program was prepared"))?;
        let plan = plan.recorded_by(self.recorder(context));
        Ok(Prepared { checked, plan, lock, credentials, context: context.clone() })
    }

    /// A sandbox behind a proxy trusts what the dialer does, unless its context says otherwise.
    async fn with_trusted_roots<'a>(
        &self,
        context: &'a Context,
    ) -> Result<Cow<'a, Context>, Diagnostic> {
        match &context.target.proxy {
            Some(proxy) if *proxy.roots() == TrustedRoots::default() => {
                let roots = self.dialer.trusted_roots().await.map_err(Diagnostic::internal)?;
                Ok(Cow::Owned(context.clone().proxy(proxy.clone().with_roots(roots))))
            }
            _ => Ok(Cow::Borrowed(context)),
        }
    }

    /// Joins what the earlier stages found, and plans it.
    async fn finish(
        &self,
        wanted: Wanted<'_>,
        permissions: Permissions,
        sources: Sources,
        mut problems: Diagnostics,
        context: &Context,
    ) -> Result<Finished, Diagnostics> {
        let inputs = wanted.fingerprint(&permissions, context);
        let Wanted { agent, program, extensions } = wanted;
        let Permissions { grants, mut egress } = permissions;
        let resolved =
            problems.absorb(extensions.resolve(sources.content, grants, &context.target));
        egress.merge(sources.egress);
        let mut gateway_servers = extensions.gateway_servers.clone();
        let mut plan = None;
        if let Some(program) = program {
            let planned = problems.absorb(
                plan::build(self, program, &resolved, context).instrument(info_span!("plan")).await,
            );
            egress.merge(planned.egress);
            gateway_servers.extend_from_slice(planned.plan.plugin_gateway_servers());
            plan = Some(planned.plan);
        }
        if problems.has_errors() {
            return Err(problems);
        }
        let checked = Checked {
            agent,
            resolved,
            extensions,
            gateway_servers,
            egress: if context.policy().is_limited() { egress } else { Default::default() },
            sandbox: plan.as_ref().map(|plan| plan.sandbox.clone()).unwrap_or_default(),
            warnings: problems,
            inputs,
        };
        let mut lock = sources.lock;
        lock.keep_listed(&context.lock);
        Ok(Finished { checked, plan, lock, credentials: sources.credentials })
    }
}

/// What the last stage gives.
struct Finished {
    checked: Checked,
    /// `None` for an Agent that serves any program.
    plan: Option<Plan>,
    lock: Lock,
    credentials: Vec<UsedCredential>,
}

/// A saved Agent is loaded without the limits that reading a document applies. One that is past
/// them gets no further, since the later stages would take too long.
fn stop_if_past_limit(problems: &Diagnostics) -> Result<(), Diagnostics> {
    if problems.iter().any(|problem| problem.code == Code::LimitExceeded) {
        return Err(problems.clone());
    }
    Ok(())
}

impl fmt::Debug for AstraBox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AstraBox")
            .field("programs", &self.programs)
            .field("catalog", &self.catalog().map(Catalog::name))
            .finish_non_exhaustive()
    }
}
