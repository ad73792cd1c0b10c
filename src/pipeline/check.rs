//! The first stage: what does the Agent ask for, and may it have those hosts and credentials?

use astrabox_core::agent::Agent;
use astrabox_core::diagnostic::Diagnostics;
use astrabox_core::internal::{Extensions, Grants};
use astrabox_core::program::{AgentProgram, Declaration};
use astrabox_egress::Egress;
use tracing::{Instrument, info_span};

use super::{AstraBox, hosts};
use crate::{Context, catalog};

/// An Agent with its program, and with all that it asks for.
pub(super) struct Wanted<'a> {
    pub agent: Agent,
    /// `None` if the Agent names no program, or one that isn't known.
    pub program: Option<&'a dyn AgentProgram>,
    pub extensions: Extensions,
}

/// What the profile and the vault grant to an Agent.
pub(super) struct Permissions {
    pub egress: Egress,
    pub grants: Grants,
}

/// Finds the program, and looks up what the Agent selects. `problems` are those of reading it.
pub(super) async fn gather<'a>(
    astrabox: &'a AstraBox,
    mut agent: Agent,
    context: &Context,
    problems: &mut Diagnostics,
) -> Wanted<'a> {
    if agent.program.is_empty() {
        agent.program = context.program.clone().unwrap_or_default();
    }
    let program = astrabox.programs.program_of(&agent, problems);
    let declaration = program.map(|program| program.declaration());
    let selected = problems.absorb(
        catalog::select(astrabox.catalog(), &agent.catalog, context)
            .instrument(info_span!("catalog"))
            .await,
    );
    let extensions =
        problems.absorb(Extensions::gather(&agent, selected, declaration, &context.target));
    Wanted { agent, program, extensions }
}

/// Checks the Agent's hosts against the profile, and its credentials against the vault.
pub(super) async fn permissions(
    astrabox: &AstraBox,
    wanted: &Wanted<'_>,
    context: &Context,
) -> (Permissions, Diagnostics) {
    let extensions = &wanted.extensions;
    let (grants, credential_problems) = extensions
        .check_credentials(&*astrabox.vault, &context.target)
        .instrument(info_span!("vault"))
        .await;
    let (egress, mut problems) = hosts::of_agent(&astrabox.dialer, extensions, &grants, context)
        .instrument(info_span!("hosts"))
        .await;
    problems.extend(credential_problems);
    (Permissions { egress, grants }, problems)
}

impl Wanted<'_> {
    pub(super) fn declaration(&self) -> Option<&Declaration> {
        self.program.map(|program| program.declaration())
    }
}
