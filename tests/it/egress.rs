//! Which hosts are added, which are refused, and why. Only decisions: nothing here is dialled.

use std::net::{IpAddr, Ipv4Addr};

use astrabox::RuntimeProfile;
use astrabox::egress::export::{CiliumTarget, EffectivePolicy};
use astrabox::egress::{Hop, Policy};
use astrabox::net::HttpUrl;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::world::{World, codes, listing, profile, with_skills};

fn remote(host: &str) -> Value {
    json!({
        "program": "claude-code",
        "mcp_servers": { "s": { "url": format!("https://{host}/mcp") } },
    })
}

#[tokio::test]
async fn a_host_is_added_if_it_is_public_or_listed() {
    let mut world = World::new();
    for (listed, host, admitted) in [
        (&[][..], "MCP.example.com.", true),
        (&[], "wiki.corp.example", false),
        (&[], "mixed.example.com", false),
        (&[], "nowhere.example", false),
        (&[], "0x7f.1", false),
        (&[], "[::ffff:169.254.169.254]", false),
        (&["nowhere.example"], "nowhere.example", true),
        (&["*.corp.example"], "wiki.corp.example", true),
        (&["*.wiki.corp.example"], "wiki.corp.example", false),
        (&["10.1.0.0/16"], "wiki.corp.example", true),
        (&["10.2.0.0/16"], "wiki.corp.example", false),
        (&["192.168.0.1"], "mixed.example.com", true),
    ] {
        world.context = listing(listed);
        let refusals = world.check(&remote(host)).await.err().as_ref().map(codes);
        assert_eq!(
            refusals,
            (!admitted).then(|| vec!["AGENT_EGRESS_HOST_REFUSED /mcp_servers/s/url".to_owned()]),
            "{listed:?} {host}"
        );
    }
}

#[test]
fn astrabox_dials_the_platforms_own_addresses_only_if_they_are_listed_on_purpose() {
    for (kind, listed, url, address, admitted) in [
        ("unrestricted", "", "https://a.example", "10.0.0.1", true),
        ("unrestricted", "", "https://a.example", "127.0.0.1", false),
        ("unrestricted", "", "https://a.example", "100.100.100.200", false),
        ("unrestricted", "", "https://a.example", "fd00:ec2::254", false),
        ("unrestricted", "", "http://a.example", "93.184.215.14", false),
        ("limited", "a.example", "http://a.example", "127.0.0.1", true),
        ("limited", "127.0.0.0/8", "http://a.example", "127.0.0.1", true),
        ("limited", "*.example", "https://a.example", "10.0.0.1", true),
        ("limited", "*.example", "https://a.example", "169.254.169.254", false),
        ("limited", "0.0.0.0/0", "https://a.example", "169.254.169.254", false),
        ("limited", "100.64.0.0/10", "https://a.example", "100.100.100.200", false),
    ] {
        let hosts = Vec::from_iter(listed.split_terminator(' '));
        let policy =
            profile(json!({ "networking": { "type": kind, "allowed_hosts": hosts } })).policy();
        let hop = Hop::new(&url.parse().unwrap(), vec![address.parse().unwrap()]);
        assert_eq!(policy.admit_dial(&hop).is_ok(), admitted, "{kind} {listed} {url} {address}");
    }
}

#[tokio::test]
async fn a_profile_can_refuse_remote_servers_that_it_does_not_list() {
    let mut world = World::new();
    world.context = profile(
        json!({ "networking": { "allow_mcp_servers": false, "allowed_hosts": ["10.1.0.0/16"] } }),
    );
    assert_eq!(
        codes(&world.check(&remote("mcp.example.com")).await.unwrap_err()),
        ["AGENT_MCP_NETWORK_ACCESS_DISABLED /mcp_servers/s/url"]
    );
    assert!(world.check(&remote("wiki.corp.example")).await.is_ok());
    assert!(world.check(&with_skills(["https://git.example.com/r.git"])).await.is_ok());
}

#[tokio::test]
async fn an_unrestricted_profile_refuses_no_host_and_a_later_one_checks_them_again() {
    let mut world = World::new();
    world.context = profile(json!({ "networking": { "type": "unrestricted" } }));
    let saved = world.check(&remote("10.9.9.9")).await.unwrap();
    assert_eq!(saved.egress().hosts().len(), 0);
    assert!(
        world.astrabox.prepare(&saved, &listing(&[])).await.is_err(),
        "hosts are checked again"
    );
}

/// An Agent that needs a host to fetch, one to run, and npm's registry.
fn agent_with_three_hosts() -> Value {
    let mut agent = remote("mcp.example.com:8443");
    agent["mcp_servers"]["files"] = json!({ "command": "/usr/bin/npx" });
    agent["mcp_servers"]["off"] = json!({ "url": "https://wiki.corp.example", "disabled": true });
    agent["skills"] = json!(["https://git.example.com/r.git#a", "https://git.example.com/r.git#b"]);
    agent
}

fn world_with_registry() -> World {
    let context = profile(json!({ "registries": { "npm": "https://npm.corp.example" } }));
    World { context, ..World::new() }
}

#[tokio::test]
async fn a_launcher_without_its_registry_is_a_warning() {
    let checked = World::new().check(&agent_with_three_hosts()).await.unwrap();
    assert_eq!(codes(checked.warnings()), ["REGISTRY_NOT_CONFIGURED /mcp_servers/files/command"]);
}

#[tokio::test]
async fn each_host_comes_with_its_ports_reasons_and_purpose() {
    let checked = world_with_registry().check(&agent_with_three_hosts()).await.unwrap();
    fn needed(host: &str, port: u16, because: &[&str], purpose: &str) -> Value {
        json!({ "host": host, "ports": [port], "because": because, "needed_to": [purpose] })
    }
    let expected = [
        needed("git.example.com", 443, &["/skills/0", "/skills/1"], "fetch"),
        needed("mcp.example.com", 8443, &["/mcp_servers/s"], "run"),
        needed("npm.corp.example", 443, &["/mcp_servers/files"], "run"),
    ];
    assert_eq!(checked.egress().hosts().map(|host| json!(host)).collect::<Vec<_>>(), expected);
    assert_eq!(checked.egress().opaque_servers().collect::<Vec<_>>(), ["files"]);
    assert!(checked.warnings().is_empty());
}

#[tokio::test]
async fn an_export_leaves_out_the_hosts_to_fetch_from_unless_they_are_asked_for() {
    let world = world_with_registry();
    let checked = world.check(&agent_with_three_hosts()).await.unwrap();
    let policy = world.context.policy();
    let expected = json!({
        "type": "limited",
        "allowed_hosts": [],
        "added_hosts": [
            { "host": "mcp.example.com", "ports": [8443], "public_only": true },
            { "host": "npm.corp.example", "ports": [443], "public_only": false },
        ],
    });
    assert_eq!(json!(EffectivePolicy::new(&policy, checked.egress())), expected);

    let with_fetch = EffectivePolicy::with_fetch_hosts(&policy, checked.egress()).to_squid();
    assert!(with_fetch.contains("git.example.com"), "{with_fetch}");
}

#[tokio::test]
async fn the_cilium_export_denies_private_ranges_but_for_the_listed_part() {
    let mut world = World::new();
    world.context = listing(&["10.0.0.0/9"]);
    let checked = world.check(&remote("mcp.example.com")).await.unwrap();
    let manifest = EffectivePolicy::new(&world.context.policy(), checked.egress())
        .to_cilium(&cluster_in("172.20.0.0/16"))
        .unwrap();
    let denied = manifest["spec"]["egressDeny"][0]["toCIDR"].as_array().unwrap();
    assert!(denied.contains(&json!("10.128.0.0/9")));
    assert!(denied.contains(&json!("169.254.0.0/16")));
    assert!(!denied.contains(&json!("10.0.0.0/8")));
    assert_eq!(
        manifest["spec"]["egress"][0]["toPorts"][0]["rules"]["dns"][0],
        json!({ "matchName": "mcp.example.com" })
    );
}

fn cluster_in(network: &str) -> CiliumTarget {
    let mut target = CiliumTarget::new("a");
    target.cluster_networks = vec![network.parse().unwrap()];
    target
}

/// The rules for a profile that lists one host, or the message of the refusal.
fn cilium_rules(listed: &str, target: &CiliumTarget) -> Result<Vec<Value>, String> {
    let policy = EffectivePolicy::new(&listing(&[listed]).policy(), &Default::default());
    let manifest = policy.to_cilium(target).map_err(|refusal| refusal.message.clone())?;
    Ok(manifest["spec"]["egress"].as_array().unwrap().clone())
}

#[test]
fn cilium_reaches_what_is_listed_inside_the_cluster_by_its_pods() {
    const NAMESPACE: &str = "k8s:io.kubernetes.pod.namespace";
    let service =
        json!({ "toServices": [{ "k8sService": { "serviceName": "git", "namespace": "ci" } }] });
    let all_pods = json!({ "toEndpoints": [{ "matchExpressions": [{ "key": NAMESPACE, "operator": "Exists" }] }] });
    for (listed, expected) in [
        ("git.ci.svc.cluster.local", &service),
        ("git.ci.svc", &service),
        (
            "*.ci.svc.cluster.local",
            &json!({ "toEndpoints": [{ "matchLabels": { NAMESPACE: "ci" } }] }),
        ),
        ("*.svc.cluster.local", &all_pods),
        ("10.0.0.0/8", &all_pods),
        ("kubernetes.default.svc", &json!({ "toEntities": ["kube-apiserver"] })),
    ] {
        let rules = cilium_rules(listed, &cluster_in("10.244.0.0/16")).unwrap();
        assert_eq!(rules.last(), Some(expected), "{listed}");
        assert!(!json!(rules).to_string().contains("**"), "{listed}");
    }
}

#[test]
fn what_cilium_could_only_block_is_refused() {
    for (listed, target, reason) in [
        ("10.0.0.0/8", CiliumTarget::new("a"), "where clusters often have their pods"),
        ("10.244.1.0/24", cluster_in("10.244.0.0/16"), "a part of the cluster"),
        ("db-0.db.ci.svc.cluster.local", CiliumTarget::new("a"), "no service"),
        ("git", CiliumTarget::new("a"), "search domain"),
    ] {
        let refusal = cilium_rules(listed, &target).unwrap_err();
        assert!(refusal.contains(reason), "{listed}: {refusal}");
    }
}

#[test]
fn cilium_lets_a_name_be_tried_under_each_search_domain() {
    let mut target = CiliumTarget::new("a");
    target.search_domains = vec!["ec2.internal".to_owned()];
    let rules = cilium_rules("a.example", &target).unwrap();
    let expected = json!([
        { "matchName": "a.example" },
        { "matchPattern": "a.example.*.svc.cluster.local" },
        { "matchName": "a.example.svc.cluster.local" },
        { "matchName": "a.example.cluster.local" },
        { "matchName": "a.example.ec2.internal" },
    ]);
    assert_eq!(rules[0]["toPorts"][0]["rules"]["dns"], expected);
}

/// An IPv4 address in a network that isn't public.
fn private_address() -> impl Strategy<Value = Ipv4Addr> {
    const NETWORKS: &[([u8; 2], u32)] = &[
        ([0, 0], 8),
        ([10, 0], 8),
        ([100, 64], 10),
        ([127, 0], 8),
        ([169, 254], 16),
        ([172, 16], 12),
        ([192, 168], 16),
        ([224, 0], 3),
    ];
    (prop::sample::select(NETWORKS), any::<u32>()).prop_map(|(([a, b], prefix), rest)| {
        Ipv4Addr::from(u32::from_be_bytes([a, b, 0, 0]) | (rest >> prefix))
    })
}

/// Ways to write an address as a URL's host: as numbers, and inside IPv6 addresses.
fn spellings(address: Ipv4Addr) -> Vec<String> {
    let number = u32::from(address);
    let [a, b, c, d] = address.octets();
    let high = number >> 16;
    let low = number & 0xffff;
    let mut spellings = vec![
        format!("{address}."),
        number.to_string(),
        format!("{number:#x}"),
        format!("0{a:o}.{b:#x}.{c}.{d}"),
        format!("{a}.{}", number & 0xff_ffff),
        // 6to4, and Teredo.
        format!("[2002:{high:x}:{low:x}::]"),
        format!("[2001:0:808:808::{:x}:{:x}]", high ^ 0xffff, low ^ 0xffff),
    ];
    for prefix in ["::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::"] {
        spellings.push(format!("[{prefix}{address}]"));
    }
    spellings
}

proptest! {
    #![proptest_config(testkit::seeded(500))]

    #[test]
    fn no_spelling_of_an_address_that_is_not_public_is_admitted(address in private_address()) {
        let policy = Policy::new(&RuntimeProfile::default());
        for spelling in spellings(address) {
            let url: HttpUrl = format!("https://{spelling}/").parse().unwrap();
            let parsed: IpAddr = url.endpoint().host.to_string().parse().unwrap();
            let hop = Hop::new(&url, vec![parsed]);
            prop_assert!(policy.admit_dial(&hop).is_err(), "{}", spelling);
        }
    }
}
