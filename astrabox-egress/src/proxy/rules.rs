//! The one decision on each connection of a sandbox: is it allowed, and is its TLS ended?

use std::collections::HashMap;
use std::net::IpAddr;

use astrabox_core::agent::Trust;
use astrabox_core::net::{Endpoint, Host, RuntimeProfile};
use astrabox_core::program::SandboxSetup;
use astrabox_core::secret::{GitGrant, Injection};

use crate::export::{AddedHost, EffectivePolicy};
use crate::policy::{Egress, Policy, Refusal};
use crate::serve::is_own_listener;

/// What one sandbox may reach through the proxy, and which credentials it may use there.
///
/// With the `astrabox` crate, make them with `Rules::from(&prepared)`. The default allows nothing.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(super) tenant: String,
    pub(super) policy: Policy,
    /// What the effective policy adds to the profile. An untrusted entry must stay public.
    added: HashMap<Endpoint, Trust>,
    never_dialled: Vec<Endpoint>,
    pub(super) injections: Vec<Injection>,
    pub(super) repositories: Vec<GitGrant>,
}

/// What the proxy does with a connection that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Handling {
    /// It passes the bytes on as they are.
    Tunnel,
    /// It ends TLS, adds credentials to each request, and takes them out of each answer.
    Intercept,
}

impl Rules {
    /// The rules of a sandbox with this profile's policy, these needed hosts and this plan's setup.
    pub fn new(policy: Policy, egress: &Egress, setup: &SandboxSetup) -> Self {
        let mut added = HashMap::new();
        for AddedHost { host, ports, public_only } in
            EffectivePolicy::new(&policy, egress).added_hosts
        {
            for port in ports {
                let trust =
                    added.entry(Endpoint { host: host.clone(), port }).or_insert(Trust::Untrusted);
                if !public_only {
                    *trust = Trust::Administrator;
                }
            }
        }
        Self {
            tenant: String::new(),
            policy,
            added,
            never_dialled: Vec::new(),
            injections: setup.injections.clone(),
            repositories: setup.repositories.clone(),
        }
    }

    /// Says whose sandbox it is, for its events. A sandbox keeps the tenant of its first rules.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    /// Names a listener of a proxy or a gateway on another machine, which is then never dialled.
    /// Those on this machine are known already.
    pub fn never_dial(mut self, listener: Endpoint) -> Self {
        self.never_dialled.push(listener);
        self
    }

    /// Decides on a connection to a host with these addresses. The proxy does nothing else to
    /// decide, and then dials only these addresses.
    ///
    /// It allows what the sandbox's [`EffectivePolicy`] does, less the loopback, link-local and
    /// metadata addresses that the profile doesn't list on purpose, and less AstraBox's listeners.
    pub fn decide(&self, endpoint: &Endpoint, addresses: &[IpAddr]) -> Result<Handling, Refusal> {
        let host = &endpoint.host;
        let addresses = match host {
            Host::Ip(address) => std::slice::from_ref(address),
            Host::Name(_) => addresses,
        };
        if self.policy.is_limited() && !self.policy.lists(host, addresses) {
            match self.added.get(endpoint) {
                Some(Trust::Administrator) => {}
                Some(_) => self.policy.admit(host, addresses)?,
                None => return Err(Refusal::NotAllowed(endpoint.clone())),
            }
        }
        self.policy.admit_platform(host, addresses)?;
        if self.is_listener(endpoint, addresses) {
            return Err(Refusal::OwnListener(endpoint.clone()));
        }
        Ok(if self.has_credential_for(endpoint) { Handling::Intercept } else { Handling::Tunnel })
    }

    /// Whether the policy has this host by its name. Any other is allowed only if the profile lists
    /// its addresses.
    pub(super) fn names(&self, endpoint: &Endpoint) -> bool {
        !self.policy.needs_addresses(&endpoint.host) || self.added.contains_key(endpoint)
    }

    fn is_listener(&self, endpoint: &Endpoint, addresses: &[IpAddr]) -> bool {
        let is_at = |listener: &Endpoint| {
            let has_address =
                matches!(listener.host, Host::Ip(address) if addresses.contains(&address));
            listener.port == endpoint.port && (listener.host == endpoint.host || has_address)
        };
        self.never_dialled.iter().any(is_at)
            || addresses.iter().any(|address| is_own_listener(*address, endpoint.port))
    }

    fn has_credential_for(&self, endpoint: &Endpoint) -> bool {
        let has_secret = |injection: &Injection| injection.rule.covers(&endpoint.host);
        let has_repository = |grant: &GitGrant| grant.url.endpoint() == endpoint;
        self.injections.iter().any(has_secret) || self.repositories.iter().any(has_repository)
    }
}

impl Default for Rules {
    fn default() -> Self {
        let policy = Policy::new(&RuntimeProfile::default());
        Self::new(policy, &Egress::default(), &SandboxSetup::default())
    }
}
