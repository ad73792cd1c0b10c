//! What checking and preparing give.

use std::collections::{BTreeMap, BTreeSet};

use astrabox_core::acp::{Capabilities, SessionServers};
use astrabox_core::agent::{Agent, McpServer, ServerName, Template, Transport};
use astrabox_core::diagnostic::Diagnostics;
use astrabox_core::document::Document;
use astrabox_core::files::Digest;
use astrabox_core::internal::{Extensions, Inventory};
use astrabox_core::plan::{Plan, Resolved};
use astrabox_core::program::SandboxSetup;
use astrabox_core::review::Comparison;
use astrabox_egress::export::EffectivePolicy;
use astrabox_egress::{Egress, Policy};
use astrabox_skills::Lock;
use astrabox_skills::internal::UsedCredential;

use crate::Context;

/// An Agent that is valid and allowed. It dereferences to the [`Agent`], which serializes to its
/// normal form for storing.
#[derive(Clone, Debug)]
pub struct Checked {
    pub(crate) agent: Agent,
    pub(super) resolved: Resolved,
    pub(super) extensions: Extensions,
    pub(super) gateway_servers: Vec<McpServer>,
    pub(super) egress: Egress,
    /// What the plan asks of the sandbox, as far as is known without fetching.
    pub(super) sandbox: SandboxSetup,
    pub(super) warnings: Diagnostics,
    pub(super) inputs: Digest,
}

impl Checked {
    /// Gives each warning its line and column.
    pub(crate) fn located_in(self, document: &Document) -> Self {
        Self { warnings: document.locate(self.warnings), ..self }
    }

    pub(super) fn inventory(&self) -> Inventory {
        Inventory::new(&self.agent, &self.extensions, &self.resolved)
    }

    /// What doesn't stop the Agent, but its author should know.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The hosts that the Agent needs. Those inside plugins are known only once it is prepared.
    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    /// The variables that servers refer to and that nothing sets, each with those servers. Those of
    /// plugins are known only once the Agent is prepared.
    pub fn unset_variables(&self) -> &BTreeMap<String, BTreeSet<ServerName>> {
        &self.sandbox.unset_variables
    }

    /// A digest of all that decides a home, short of what is fetched: the Agent, its context, the
    /// catalog's entries, the secrets' rules and this release.
    pub fn input_fingerprint(&self) -> Digest {
        self.inputs
    }

    /// The servers to attach to the gateway for this Agent's sandbox. Those of plugins are known
    /// only once it is prepared.
    pub fn gateway_servers(&self) -> &[McpServer] {
        &self.gateway_servers
    }

    /// The Agent's servers for an ACP session with this peer. `variables` gives those of the
    /// sandbox's variables that the plan doesn't set. See [`SessionServers::new`].
    pub fn acp_servers(
        &self,
        peer: Capabilities,
        variables: &dyn Fn(&str) -> Option<String>,
    ) -> SessionServers {
        // ACP doesn't say that a server inherits any variable, and some peers pass on none.
        let mut servers = self.resolved.servers.clone();
        for server in &mut servers {
            let Transport::Stdio(stdio) = &mut server.transport else { continue };
            for (name, value) in &self.sandbox.variables {
                stdio.env.entry(name.clone()).or_insert_with(|| Template::literal(value));
            }
        }
        let lookup =
            |name: &str| self.sandbox.variables.get(name).cloned().or_else(|| variables(name));
        SessionServers::new(&servers, peer, &lookup)
    }
}

impl std::ops::Deref for Checked {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

/// An Agent with everything fetched, ready for any number of homes. It dereferences to [`Checked`].
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(super) checked: Checked,
    pub(super) plan: Plan,
    pub(super) lock: Lock,
    pub(super) credentials: Vec<UsedCredential>,
    pub(super) context: Context,
}

impl Prepared {
    pub(super) fn located_in(self, document: &Document) -> Self {
        Self { checked: self.checked.located_in(document), ..self }
    }

    /// The wanted state of a home, and what to do in the sandbox.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The servers, Skills and plugins that the plan was made from.
    pub fn resolved(&self) -> &Resolved {
        &self.checked.resolved
    }

    /// A digest of all that decides a home, what was fetched included.
    pub fn fingerprint(&self) -> Digest {
        Digest::of_parts([self.inputs, self.plan.fingerprint()])
    }

    /// All that the Agent's sandbox may reach, for a proxy of your own or a network policy.
    pub fn effective_policy(&self) -> EffectivePolicy {
        EffectivePolicy::new(&Policy::new(&self.context.target.profile), self.egress())
    }

    /// What differs from an older preparation, of this Agent or of another. It needs no home, and
    /// covers what no home holds: the sandbox's hosts and secrets, and servers behind the gateway.
    pub fn changes_since(&self, older: &Self) -> Comparison {
        self.inventory().changes_since(&older.inventory())
    }

    /// The context that it was prepared in, with its lock. To give one sandbox of a pool its own
    /// listener or its name, set those in this, and prepare again: nothing is fetched.
    pub fn context(&self) -> Context {
        self.context.clone().lock(self.context.lock.clone().with(&self.lock))
    }

    /// The commit or the digest of each source.
    pub fn lock(&self) -> &Lock {
        &self.lock
    }
}

impl std::ops::Deref for Prepared {
    type Target = Checked;

    fn deref(&self) -> &Checked {
        &self.checked
    }
}

#[cfg(feature = "proxy")]
impl From<&Prepared> for astrabox_egress::proxy::Rules {
    fn from(prepared: &Prepared) -> Self {
        let target = &prepared.context.target;
        let policy = Policy::new(&target.profile);
        let mut rules =
            Self::new(policy, prepared.egress(), &prepared.plan.sandbox).tenant(&target.caller);
        for url in target.gateway.iter().chain(target.proxy.as_ref().map(|proxy| proxy.url())) {
            rules = rules.never_dial(url.endpoint().clone());
        }
        rules
    }
}
