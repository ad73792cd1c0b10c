//! The decisions: may the sandbox reach this host, and may AstraBox dial it?

mod class;
mod hosts;
mod refusal;

use std::net::IpAddr;

use astrabox_core::agent::{McpServer, Trust};
use astrabox_core::net::{Endpoint, Host, HostPattern, HttpUrl, Networking, RuntimeProfile};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};

pub use class::AddressClass;
pub(crate) use class::special_ranges;
pub use hosts::{Egress, EgressHost, Purpose};
pub use refusal::Refusal;

/// A profile's network rules. Every decision is pure: the caller brings the addresses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    #[serde(deserialize_with = "read_as_in_profile")]
    networking: Networking,
    /// A host that an administrator chose, which counts as listed.
    administrators_host: Option<Host>,
}

/// One connection of AstraBox's own: the host that was asked for, and all that it resolved to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hop {
    /// The host, as the URL names it.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
    /// Whether the connection has TLS.
    pub tls: bool,
    /// The host's addresses.
    pub addresses: Vec<IpAddr>,
    /// Whether an administrator vouches for the name, whatever it resolves to elsewhere.
    #[serde(skip)]
    pub(crate) is_listed: bool,
}

fn read_as_in_profile<'de, D: Deserializer<'de>>(from: D) -> Result<Networking, D::Error> {
    let profile = json!({ "networking": Value::deserialize(from)? });
    Ok(RuntimeProfile::deserialize(profile).map_err(de::Error::custom)?.networking)
}

impl Hop {
    /// The connection to a URL whose host has these addresses.
    pub fn new(url: &HttpUrl, addresses: Vec<IpAddr>) -> Self {
        let endpoint = url.endpoint();
        Self {
            host: endpoint.host.clone(),
            port: endpoint.port,
            tls: url.is_tls(),
            addresses,
            is_listed: false,
        }
    }

    /// The host and its port.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.port }
    }
}

impl Policy {
    /// The policy of a profile.
    pub fn new(profile: &RuntimeProfile) -> Self {
        Self { networking: profile.networking.clone(), administrators_host: None }
    }

    /// A copy that treats `host` as listed if an administrator chose it. The host may then be
    /// private, but AstraBox still dials the platform's own addresses only if the profile lists
    /// them.
    pub fn for_host(&self, host: &Host, trust: Trust) -> Self {
        let mut policy = self.clone();
        if trust == Trust::Administrator {
            policy.administrators_host = Some(host.clone());
        }
        policy
    }

    /// The policy for one server. See [`for_host`](Self::for_host).
    pub fn for_server(&self, server: &McpServer) -> Self {
        match server.remote_origin() {
            Some(url) => self.for_host(&url.endpoint().host, server.origin.trust()),
            None => self.clone(),
        }
    }

    /// The profile's rules.
    pub fn networking(&self) -> &Networking {
        &self.networking
    }

    /// Whether the sandbox reaches only some hosts.
    pub fn is_limited(&self) -> bool {
        self.networking.is_limited()
    }

    /// Whether the profile lists the host as it is written, or else each of its addresses.
    pub fn lists(&self, host: &Host, addresses: &[IpAddr]) -> bool {
        if self.administrators_host.as_ref() == Some(host) || self.networking.lists(host) {
            return true;
        }
        !addresses.is_empty() && addresses.iter().all(|address| self.lists_address(*address))
    }

    /// Whether an administrator vouches for a name. One that only a wildcard covers must have
    /// addresses, which can then be checked.
    #[cfg(feature = "dialer")]
    pub(crate) fn lists_name(&self, host: &Host, addresses: &[IpAddr]) -> bool {
        let is_exact = self.networking.allowed_hosts.contains(&HostPattern::Exact(host.clone()));
        is_exact || (self.lists(host, &[]) && !addresses.is_empty())
    }

    /// Whether [`admit`](Self::admit) needs this host's addresses to decide.
    pub fn needs_addresses(&self, host: &Host) -> bool {
        self.is_limited() && !self.lists(host, &[])
    }

    /// Whether a host with these addresses may be added to what the sandbox reaches.
    pub fn admit(&self, host: &Host, addresses: &[IpAddr]) -> Result<(), Refusal> {
        if !self.needs_addresses(host) {
            return Ok(());
        }
        if addresses.is_empty() {
            return Err(Refusal::Unresolved(host.clone()));
        }
        for &address in addresses {
            if let AddressClass::Special(range) | AddressClass::Platform(range) =
                AddressClass::of(address)
                && !self.lists_address(address)
            {
                return Err(Refusal::NotPublic(host.clone(), range));
            }
        }
        Ok(())
    }

    /// Whether `allow_mcp_servers` lets an Agent have this server, whose host has these addresses.
    /// The host must then pass [`admit`](Self::admit) or [`admit_dial`](Self::admit_dial) too.
    pub fn admit_server(&self, server: &McpServer, addresses: &[IpAddr]) -> Result<(), Refusal> {
        let Some(url) = server.remote_origin() else { return Ok(()) };
        let host = &url.endpoint().host;
        if self.lets_agents_name(host, addresses) {
            return Ok(());
        }
        Err(Refusal::RemoteServersDisabled(host.clone(), server.name.clone()))
    }

    /// Whether an Agent may have a host with these addresses for its `hosts`, a repository or a
    /// secret. This includes [`admit`](Self::admit).
    pub fn admit_addition(&self, host: &Host, addresses: &[IpAddr]) -> Result<(), Refusal> {
        if !self.lets_agents_name(host, addresses) {
            return Err(Refusal::AdditionsDisabled(host.clone()));
        }
        self.admit(host, addresses)
    }

    fn lets_agents_name(&self, host: &Host, addresses: &[IpAddr]) -> bool {
        !self.is_limited() || self.networking.allow_mcp_servers || self.lists(host, addresses)
    }

    /// Whether AstraBox itself may make this connection, which starts outside the sandbox.
    pub fn admit_dial(&self, hop: &Hop) -> Result<(), Refusal> {
        let Hop { host, tls, addresses, .. } = hop;
        self.admit(host, addresses)?;
        self.admit_platform(host, addresses)?;
        if !tls && !self.lists(host, addresses) {
            return Err(Refusal::Unencrypted(host.clone()));
        }
        Ok(())
    }

    /// Refuses loopback, link-local and metadata addresses that aren't listed on purpose. Dialled
    /// from outside the sandbox, they are the platform's own.
    pub(crate) fn admit_platform(&self, host: &Host, addresses: &[IpAddr]) -> Result<(), Refusal> {
        for address in addresses {
            if let AddressClass::Platform(range) = AddressClass::of(*address)
                && !self.lists_on_purpose(host, address.to_canonical())
            {
                return Err(Refusal::NotPublic(host.clone(), range));
            }
        }
        Ok(())
    }

    /// Whether the profile lists any address or network, so that a name may be listed by its
    /// addresses.
    #[cfg(feature = "dialer")]
    pub(crate) fn lists_addresses(&self) -> bool {
        self.networking.allowed_hosts.iter().any(|pattern| pattern.as_network().is_some())
    }

    fn lists_address(&self, address: IpAddr) -> bool {
        self.networking.lists(&Host::Ip(address.to_canonical()))
    }

    /// A wildcard, or a wide network that happens to hold a platform address, doesn't mean it.
    fn lists_on_purpose(&self, host: &Host, address: IpAddr) -> bool {
        let is_platform = |address| matches!(AddressClass::of(address), AddressClass::Platform(_));
        self.networking.allowed_hosts.iter().any(|pattern| match pattern {
            HostPattern::Exact(exact) => exact == host || *exact == Host::Ip(address),
            HostPattern::Network(network) => {
                network.contains(&address)
                    && network.prefix_len() >= 8
                    && is_platform(network.network())
                    && is_platform(network.broadcast())
            }
            _ => false,
        })
    }
}
