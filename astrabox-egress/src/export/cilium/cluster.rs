//! Hosts inside the cluster. `toFQDNs` and `toCIDR` match no pod, so these need rules of their own.

use astrabox_core::diagnostic::Diagnostic;
use ipnet::{IpNet, Ipv4Net};
use serde_json::{Value, json};

use super::{CiliumTarget, unsupported};

pub(super) const NAMESPACE: &str = "k8s:io.kubernetes.pod.namespace";

/// Where kubeadm, kind and k3s put pods and services unless they are told otherwise.
const USUAL_NETWORKS: [([u8; 4], u8); 3] =
    [([10, 96, 0, 0], 12), ([10, 244, 0, 0], 16), ([10, 42, 0, 0], 15)];

/// A name that a policy allows: one host, or all below a parent.
#[derive(Clone, Copy)]
pub(super) enum Name<'a> {
    Exact(&'a str),
    Below(&'a str),
}

impl CiliumTarget {
    /// The rule for a name inside the cluster. `None` for one outside.
    ///
    /// It has no ports: Cilium sees a service's target port, which only the cluster knows.
    pub(super) fn rule_in_cluster(&self, name: Name<'_>) -> Result<Option<Value>, Diagnostic> {
        let (Name::Exact(text) | Name::Below(text)) = name;
        let Some(labels) = self.labels_in_cluster(text) else {
            if matches!(name, Name::Exact(_)) && !text.contains('.') && text != "localhost" {
                let message = format!("only a search domain says what `{text}` is");
                return Err(unsupported(&message, &self.how_to_name_a_service()));
            }
            return Ok(None);
        };
        Ok(Some(match (name, &labels[..]) {
            (Name::Exact(_), ["kubernetes", "default", "svc"]) => {
                json!({ "toEntities": ["kube-apiserver"] })
            }
            (_, [service, namespace, "svc"]) => {
                json!({ "toServices": [{ "k8sService": { "serviceName": service, "namespace": namespace } }] })
            }
            (Name::Below(_), [namespace, "svc"]) => {
                json!({ "toEndpoints": [{ "matchLabels": { NAMESPACE: namespace } }] })
            }
            (Name::Below(_), [] | ["svc"]) => all_pods(),
            _ => {
                let message = format!("`{text}` is inside the cluster, and no service");
                return Err(unsupported(&message, &self.how_to_name_a_service()));
            }
        }))
    }

    /// The rule for the pods in these networks, if they hold any.
    pub(super) fn rule_for_pods_in(&self, networks: &[IpNet]) -> Result<Option<Value>, Diagnostic> {
        let usual = USUAL_NETWORKS
            .map(|(address, prefix)| Ipv4Net::new_assert(address.into(), prefix).into());
        let cluster =
            if self.cluster_networks.is_empty() { &usual[..] } else { &self.cluster_networks };
        let overlaps = |listed: &&IpNet| {
            cluster.iter().any(|own| own.contains(*listed) || listed.contains(own))
        };
        let Some(overlapping) = networks.iter().find(overlaps) else { return Ok(None) };
        if self.cluster_networks.is_empty() {
            let message = format!(
                "`{overlapping}` is where clusters often have their pods, which no network of Cilium's matches"
            );
            let help = "give the cluster's own networks: `--cluster-network`, or `CiliumTarget::cluster_networks`";
            return Err(unsupported(&message, help));
        }
        if cluster.iter().all(|own| networks.iter().any(|listed| listed.contains(own))) {
            return Ok(Some(all_pods()));
        }
        let message = format!(
            "`{overlapping}` is a part of the cluster, and Cilium selects no pod by its address"
        );
        Err(unsupported(&message, &self.how_to_name_a_service()))
    }

    /// The DNS queries that a pod makes for a name. It tries its search domains first, and some
    /// resolvers give up when one of those is refused.
    pub(super) fn queries_for(&self, name: Name<'_>) -> Vec<Value> {
        let starts = match name {
            Name::Exact(host) => vec![host.to_owned()],
            // No name in a cluster is deeper than this, and `*.` needs no recent Cilium.
            Name::Below(parent) if self.labels_in_cluster(parent).is_some() => {
                (1..=4).map(|depth| format!("{}{parent}", "*.".repeat(depth))).collect()
            }
            Name::Below(parent) => vec![format!("**.{parent}")],
        };
        let domain = &self.cluster_domain;
        let mut endings = vec![
            String::new(),
            format!(".*.svc.{domain}"),
            format!(".svc.{domain}"),
            format!(".{domain}"),
        ];
        endings.extend(self.search_domains.iter().map(|domain| format!(".{domain}")));
        let queries = starts
            .iter()
            .flat_map(|start| endings.iter().map(move |ending| format!("{start}{ending}")));
        // A longer name is no name, and no resolver asks for it.
        queries.filter(|query| query.len() <= 253).map(|query| selector(&query)).collect()
    }

    /// The labels of a name before the cluster's domain. A name that ends in `.svc` means the same.
    fn labels_in_cluster<'a>(&'a self, name: &'a str) -> Option<Vec<&'a str>> {
        let labels: Vec<&str> = name.split('.').collect();
        let domain: Vec<&str> = self.cluster_domain.split('.').collect();
        match labels.strip_suffix(&domain[..]) {
            Some(inside) => Some(inside.to_vec()),
            None => labels.ends_with(&["svc"]).then_some(labels),
        }
    }

    fn how_to_name_a_service(&self) -> String {
        format!("list the service's whole name, as `SERVICE.NAMESPACE.svc.{}`", self.cluster_domain)
    }
}

/// A name or a pattern, as Cilium's rules for DNS take it.
pub(super) fn selector(name: &str) -> Value {
    if name.contains('*') { json!({ "matchPattern": name }) } else { json!({ "matchName": name }) }
}

/// Unlike the entity `cluster`, it has no node.
fn all_pods() -> Value {
    json!({ "toEndpoints": [{ "matchExpressions": [{ "key": NAMESPACE, "operator": "Exists" }] }] })
}
