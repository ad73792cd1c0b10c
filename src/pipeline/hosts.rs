//! Looks up the hosts that an Agent needs, asks the policy about each, and lists them with their
//! reasons. The rules themselves are the policy's.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use astrabox_core::agent::{McpServer, Trust};
use astrabox_core::diagnostic::{Diagnostics, Pointer};
use astrabox_core::internal::{Extensions, Grants, NeededHost};
use astrabox_core::net::{Host, HttpUrl};
use astrabox_core::plan::Plan;
use astrabox_egress::internal::Lookup;
use astrabox_egress::{Dialer, Egress, Hop, Policy, Purpose, Refusal};
use futures_util::{StreamExt, stream};

use crate::Context;

/// How many names are looked up at once for one Agent.
const CONCURRENT_LOOKUPS: usize = 32;

/// The hosts of an Agent's servers, its `hosts`, its repositories and its secrets.
pub(super) async fn of_agent(
    dialer: &Dialer,
    extensions: &Extensions,
    grants: &Grants,
    context: &Context,
) -> (Egress, Diagnostics) {
    let policy = context.policy();
    let direct = extensions.direct_servers.iter().filter_map(|server| to_look_up(server, &policy));
    // AstraBox dials these itself, which takes their addresses under any profile.
    let dialled = extensions.gateway_servers.iter().filter_map(host_of);
    let additions = || extensions.hosts.iter().chain(&grants.hosts);
    let added = additions().filter_map(|needed| needed_to_look_up(needed, &policy));
    let hosts = direct.chain(dialled).chain(added).collect();
    let mut check = HostCheck::new(dialer, &policy, hosts).await;
    for needed in additions() {
        check.needed_host(needed, Policy::admit_addition);
    }
    for server in &extensions.direct_servers {
        check.direct_server(server);
    }
    for server in &extensions.gateway_servers {
        check.gateway_server(server, context.target.gateway.as_ref());
    }
    (check.egress, check.problems)
}

/// The hosts of plugins' servers and of bridges, and those that the sandbox downloads from.
pub(super) async fn of_plan(
    dialer: &Dialer,
    plan: &Plan,
    context: &Context,
) -> (Egress, Diagnostics) {
    let policy = context.policy();
    let mut hosts: BTreeSet<Host> =
        plan.plugin_servers().filter_map(|server| to_look_up(server, &policy)).collect();
    hosts.extend(plan.plugin_gateway_servers().iter().filter_map(host_of));
    let needed = plan.downloads().iter().chain(plan.bridged_hosts());
    hosts.extend(needed.filter_map(|needed| needed_to_look_up(needed, &policy)));
    let mut check = HostCheck::new(dialer, &policy, hosts).await;
    for server in plan.plugin_servers() {
        check.direct_server(server);
    }
    for server in plan.plugin_gateway_servers() {
        check.gateway_server(server, context.target.gateway.as_ref());
    }
    for download in plan.downloads() {
        check.needed_host(download, Policy::admit);
    }
    for bridged in plan.bridged_hosts() {
        check.needed_host(bridged, Policy::admit_addition);
    }
    (check.egress, check.problems)
}

fn host_of(server: &McpServer) -> Option<Host> {
    server.remote_origin().map(|url| url.endpoint().host.clone())
}

/// A server's host, if the sandbox's access to it depends on its addresses.
fn to_look_up(server: &McpServer, policy: &Policy) -> Option<Host> {
    host_of(server).filter(|host| policy.for_server(server).needs_addresses(host))
}

fn needed_to_look_up(needed: &NeededHost, policy: &Policy) -> Option<Host> {
    let host = &needed.endpoint.host;
    let is_decided = needed.trust == Trust::Administrator || !policy.needs_addresses(host);
    if is_decided { None } else { Some(host.clone()) }
}

struct HostCheck<'a> {
    policy: &'a Policy,
    lookups: HashMap<Host, Lookup>,
    egress: Egress,
    problems: Diagnostics,
}

impl<'a> HostCheck<'a> {
    /// Looks up these hosts, side by side.
    async fn new(dialer: &Dialer, policy: &'a Policy, hosts: BTreeSet<Host>) -> Self {
        let lookups = stream::iter(hosts).map(|host| async move {
            let lookup = dialer.look_up(&host).await;
            (host, lookup)
        });
        let lookups = lookups.buffer_unordered(CONCURRENT_LOOKUPS).collect().await;
        Self { policy, lookups, egress: Egress::default(), problems: Diagnostics::new() }
    }

    fn direct_server(&mut self, server: &McpServer) {
        let Some(url) = server.remote_origin() else {
            if server.platform.hosts.is_none() {
                self.egress.add_opaque(server.name.as_str());
            }
            return;
        };
        let endpoint = url.endpoint();
        let policy = self.policy.for_server(server);
        let addresses = self.addresses(&endpoint.host);
        let decision = policy
            .admit_server(server, addresses)
            .and_then(|()| policy.admit(&endpoint.host, addresses));
        match decision {
            Ok(()) => {
                self.egress.add(
                    endpoint,
                    Purpose::Run,
                    &server.origin.pointer,
                    server.origin.trust(),
                );
            }
            Err(refusal) => self.refuse(&endpoint.host, refusal, &server.origin.field(&["url"])),
        }
    }

    /// The sandbox needs the gateway's host for this server, and not the server's own.
    fn gateway_server(&mut self, server: &McpServer, gateway: Option<&HttpUrl>) {
        let (Some(url), Some(gateway)) = (server.remote_origin(), gateway) else { return };
        let host = &url.endpoint().host;
        let policy = self.policy.for_server(server);
        let hop = Hop::new(url, self.addresses(host).to_vec());
        let decision =
            policy.admit_server(server, &hop.addresses).and_then(|()| policy.admit_dial(&hop));
        if let Err(refusal) = decision {
            self.refuse(host, refusal, &server.origin.field(&["url"]));
        }
        // A gateway on the sandbox's own loopback is not egress.
        if !gateway.endpoint().host.is_loopback() {
            let because = &server.origin.pointer;
            self.egress.add(gateway.endpoint(), Purpose::Run, because, Trust::Administrator);
        }
    }

    fn needed_host(
        &mut self,
        NeededHost { endpoint, because, trust }: &NeededHost,
        admit: fn(&Policy, &Host, &[IpAddr]) -> Result<(), Refusal>,
    ) {
        let host = &endpoint.host;
        match admit(&self.policy.for_host(host, *trust), host, self.addresses(host)) {
            Ok(()) => self.egress.add(endpoint, Purpose::Run, because, *trust),
            Err(refusal) => self.refuse(host, refusal, because),
        }
    }

    fn addresses(&self, host: &Host) -> &[IpAddr] {
        self.lookups.get(host).map_or(&[], Lookup::addresses)
    }

    fn refuse(&mut self, host: &Host, refusal: Refusal, at: &Pointer) {
        let refusal = match self.lookups.get(host) {
            Some(lookup) => lookup.explain(self.policy, refusal),
            None => refusal,
        };
        self.problems.push(refusal.at(at));
    }
}
