//! A CiliumNetworkPolicy.

mod cluster;

use std::collections::BTreeMap;

use astrabox_core::diagnostic::{Code, Diagnostic, Pointer};
use astrabox_core::net::{Host, HostPattern, NetworkKind};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::networks::{not_public, platform, subtract};
use super::{AddedHost, EffectivePolicy};
use cluster::{NAMESPACE, Name, selector};

/// The most ports that Cilium takes in one rule.
const PORTS_IN_A_RULE: usize = 40;

/// What a CiliumNetworkPolicy is called, which pods it is for, and what their cluster is like.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CiliumTarget {
    /// The policy's name.
    pub name: String,
    /// The labels of the sandbox's pod.
    pub labels: BTreeMap<String, String>,
    /// The domain of the cluster's services. The default is `cluster.local`.
    pub cluster_domain: String,
    /// The networks of its pods and its services. Without them, a listed network is refused if it
    /// is where clusters often have those.
    pub cluster_networks: Vec<IpNet>,
    /// The search domains that pods have beside the cluster's, such as their nodes' `ec2.internal`.
    pub search_domains: Vec<String>,
}

impl CiliumTarget {
    /// The policy `name`, for the pods with the label `astrabox/sandbox: name`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            labels: BTreeMap::from([("astrabox/sandbox".to_owned(), name.to_owned())]),
            cluster_domain: "cluster.local".to_owned(),
            cluster_networks: Vec::new(),
            search_domains: Vec::new(),
        }
    }
}

impl EffectivePolicy {
    /// A CiliumNetworkPolicy, with the DNS rule that its names need. A wildcard for hosts outside
    /// the cluster needs Cilium 1.19.
    ///
    /// Cilium's deny rules can't spare a name. So if an administrator's names may be private, the
    /// Agent's are kept from the metadata and link-local ranges only, as the `description` says.
    pub fn to_cilium(&self, target: &CiliumTarget) -> Result<Value, Diagnostic> {
        if target.labels.is_empty() {
            let message = "without labels the policy would apply to every pod";
            return Err(unsupported(message, "give the sandbox's labels"));
        }
        let mut spec = json!({ "endpointSelector": { "matchLabels": target.labels } });
        if self.kind == NetworkKind::Unrestricted {
            spec["egress"] = json!([{ "toEntities": ["all"] }]);
        } else {
            self.deny_rebinding(&mut spec);
            spec["egress"] = self.allow_rules(target)?.into();
        }
        Ok(json!({
            "apiVersion": "cilium.io/v2",
            "kind": "CiliumNetworkPolicy",
            "metadata": { "name": target.name },
            "spec": spec,
        }))
    }

    fn allow_rules(&self, target: &CiliumTarget) -> Result<Vec<Value>, Diagnostic> {
        let mut rules = vec![self.dns_rule(target)];
        let mut outside = Vec::new();
        for name in self.listed_names() {
            match (target.rule_in_cluster(name)?, name) {
                (Some(rule), _) => rules.push(rule),
                (None, Name::Exact(host)) => outside.push(selector(host)),
                // `*.` matches one label only; `**.` matches any number, and like ours never the apex.
                (None, Name::Below(parent)) => outside.push(selector(&format!("**.{parent}"))),
            }
        }
        if !outside.is_empty() {
            rules.push(json!({ "toFQDNs": outside }));
        }
        let networks = self.listed_networks();
        if !networks.is_empty() {
            rules.push(json!({ "toCIDR": texts(&networks) }));
        }
        rules.extend(target.rule_for_pods_in(&networks)?);
        for added in &self.added_hosts {
            rules.push(added_host_rule(added, target)?);
        }
        Ok(rules)
    }

    /// Only the allowed names resolve, so nothing leaves by DNS. Cilium takes an empty list of
    /// names for all, so without any the rule allows one that never resolves.
    fn dns_rule(&self, target: &CiliumTarget) -> Value {
        let added = self.added_hosts.iter().filter_map(name_of);
        let mut names: Vec<Value> = self
            .listed_names()
            .into_iter()
            .chain(added)
            .flat_map(|name| target.queries_for(name))
            .collect();
        if names.is_empty() {
            names.push(selector("nothing.invalid"));
        }
        let kube_dns = json!({ NAMESPACE: "kube-system", "k8s:k8s-app": "kube-dns" });
        let ports = json!([{ "port": "53", "protocol": "ANY" }]);
        json!({
            "toEndpoints": [{ "matchLabels": kube_dns }],
            "toPorts": [{ "ports": ports, "rules": { "dns": names } }],
        })
    }

    /// Keeps the Agent's names from the addresses that they could later be made to resolve to.
    fn deny_rebinding(&self, spec: &mut Value) {
        if !self.added_names().any(|added| added.public_only) {
            return;
        }
        let names_may_be_private =
            !self.listed_names().is_empty() || self.added_names().any(|added| !added.public_only);
        let denied = if names_may_be_private { platform() } else { not_public() };
        let mut allowed = self.listed_networks();
        for added in &self.added_hosts {
            if let Host::Ip(address) = added.host {
                allowed.push(address.into());
            }
        }
        spec["egressDeny"] = json!([{ "toCIDR": texts(&subtract(&denied, &allowed)) }]);
        if names_may_be_private {
            let description = "Listed names may be private, so added names are kept from \
                               link-local and metadata addresses only.";
            spec["description"] = description.into();
        }
    }

    /// The profile's names and wildcards.
    fn listed_names(&self) -> Vec<Name<'_>> {
        let names = self.allowed_hosts.iter().filter_map(|pattern| match pattern {
            HostPattern::Exact(Host::Name(name)) => Some(Name::Exact(name.as_str())),
            HostPattern::Below(parent) => Some(Name::Below(parent.as_str())),
            _ => None,
        });
        names.collect()
    }

    fn added_names(&self) -> impl Iterator<Item = &AddedHost> {
        self.added_hosts.iter().filter(|added| matches!(added.host, Host::Name(_)))
    }
}

fn name_of(added: &AddedHost) -> Option<Name<'_>> {
    match &added.host {
        Host::Name(name) => Some(Name::Exact(name.as_str())),
        Host::Ip(_) => None,
    }
}

fn added_host_rule(added: &AddedHost, target: &CiliumTarget) -> Result<Value, Diagnostic> {
    let AddedHost { host, ports, public_only } = added;
    // A name that must stay public never selects pods, whatever it looks like.
    let in_cluster = match host {
        Host::Name(name) if !public_only => target.rule_in_cluster(Name::Exact(name.as_str()))?,
        Host::Ip(address) if !public_only => target.rule_for_pods_in(&[(*address).into()])?,
        _ => None,
    };
    if let Some(rule) = in_cluster {
        return Ok(rule);
    }
    if ports.len() > PORTS_IN_A_RULE {
        let message =
            format!("Cilium takes {PORTS_IN_A_RULE} ports in a rule, and `{host}` has more");
        return Err(unsupported(&message, "list the host in the profile"));
    }
    let tcp = |port: &u16| json!({ "port": port.to_string(), "protocol": "TCP" });
    let ports: Vec<Value> = ports.iter().map(tcp).collect();
    let mut rule = json!({ "toPorts": [{ "ports": ports }] });
    match host {
        Host::Name(name) => rule["toFQDNs"] = json!([{ "matchName": name }]),
        Host::Ip(address) => rule["toCIDR"] = json!(texts(&[(*address).into()])),
    }
    Ok(rule)
}

fn texts(networks: &[IpNet]) -> Vec<String> {
    networks.iter().map(ToString::to_string).collect()
}

fn unsupported(message: &str, help: &str) -> Diagnostic {
    Diagnostic::error(Code::EgressExportUnsupported, &Pointer::ROOT, message, help)
}
