//! The exports, judged by a real Squid and by Cilium's schema.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use astrabox::agent::Trust;
use astrabox::diagnostic::Pointer;
use astrabox::egress::export::{CiliumTarget, EffectivePolicy};
use astrabox::egress::{Egress, Policy, Purpose};
use astrabox::net::Endpoint;
use astrabox::{Document, RuntimeProfile};
use serde_json::json;
use testkit::http::{Server, respond};

use crate::process::{Process, free_port};

/// `added` are hosts with a port, and whether an administrator chose them.
pub fn policy(kind: &str, listed: &[&str], added: &[(&str, u16, Trust)]) -> EffectivePolicy {
    let profile =
        Document::from_value(&json!({ "networking": { "type": kind, "allowed_hosts": listed } }));
    let mut egress = Egress::default();
    for (host, port, trust) in added {
        egress.add(
            &Endpoint { host: host.parse().unwrap(), port: *port },
            Purpose::Run,
            &Pointer::ROOT,
            *trust,
        );
    }
    EffectivePolicy::new(&Policy::new(&RuntimeProfile::parse(&profile).unwrap()), &egress)
}

/// A Squid with a policy's export, to which each of these names is loopback, and its port.
pub fn squid(policy: &EffectivePolicy, hosts: &[&str]) -> (Process, u16) {
    let root = tempfile::tempdir().unwrap();
    let listen = free_port();
    std::fs::set_permissions(&root, PermissionsExt::from_mode(0o755)).unwrap();
    let path = root.path().display();
    let names: Vec<&str> =
        hosts.iter().copied().filter(|host| host.starts_with(char::is_alphabetic)).collect();
    testkit::write(root.path().join("hosts"), format!("127.0.0.1 {}\n", names.join(" ")));
    testkit::write(root.path().join("rules"), policy.to_squid());
    let configuration = format!(
        "http_port 127.0.0.1:{listen}
         hosts_file {path}/hosts
         pid_filename none
         access_log none
         cache_log /dev/null
         cache deny all
         pinger_enable off
         visible_hostname proxy
         dns_nameservers 127.0.0.1
         include {path}/rules
"
    );
    testkit::write(root.path().join("conf"), configuration);
    let squid = Process::serve(
        Command::new("squid").args([
            "-N",
            "-d",
            "1",
            "-n",
            &format!("t{listen}"),
            "-f",
            &format!("{path}/conf"),
        ]),
        listen,
    );
    assert!(!squid.output().contains("WARNING"), "{}", squid.output());
    assert!(!squid.output().contains("ERROR"), "{}", squid.output());
    (squid, listen)
}

/// Squid's status for a GET and for a CONNECT to each host.
fn statuses(policy: &EffectivePolicy, port: u16, hosts: &[&str]) -> Vec<[u16; 2]> {
    let (_squid, listen) = squid(policy, hosts);
    let ask = |line: String, host: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", listen)).unwrap();
        write!(socket, "{line} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n").unwrap();
        BufReader::new(socket).lines().next().unwrap().unwrap()[9..12].parse().unwrap()
    };
    hosts
        .iter()
        .map(|host| {
            [
                ask(format!("GET http://{host}:{port}/"), host),
                ask(format!("CONNECT {host}:{port}"), host),
            ]
        })
        .collect()
}

#[test]
fn squid_passes_what_we_allow_and_blocks_the_rest() {
    let origin = Server::start(|_, reply| respond(reply, 200, &[], "hello"));
    let port = origin.port;
    let added = [
        ("rebound.test", port, Trust::Untrusted),
        ("catalog.test", port, Trust::Administrator),
        ("other-port.test", 1, Trust::Administrator),
    ];
    let by_name = [
        ("listed.test", 200),
        ("a.wild.test", 200),
        ("a.b.wild.test", 200),
        ("catalog.test", 200),
        ("wild.test", 403),
        ("notwild.test", 403),
        ("sub.listed.test", 403),
        ("listedxtest", 403),
        ("rebound.test", 403),
        ("other-port.test", 403),
        ("127.0.0.1", 403),
    ];
    for (policy, cases) in [
        (
            policy("limited", &["listed.test", "*.wild.test", "10.1.0.0/16", "fd00::/64"], &added),
            &by_name[..],
        ),
        (
            policy("limited", &["127.0.0.1"], &added),
            &[("127.0.0.1", 200), ("rebound.test", 200), ("127.0.0.2", 403)],
        ),
        (policy("limited", &[], &[]), &[("listed.test", 403)]),
        (policy("unrestricted", &[], &[]), &[("any.test", 200)]),
    ] {
        let hosts: Vec<&str> = cases.iter().map(|(host, _)| *host).collect();
        assert_eq!(
            statuses(&policy, port, &hosts),
            Vec::from_iter(cases.iter().map(|(_, status)| [*status; 2])),
            "{hosts:?}"
        );
    }
}

/// `module` has the published schema of the manifest's kind.
fn validate(module: &str, manifest: &serde_json::Value) -> Result<(), String> {
    let script = "const manifest = JSON.parse(process.argv[2]);\n\
                  new (await import(process.argv[1]))[manifest.kind](manifest).validate();";
    let tools = format!("{}/npm", std::env::var("ASTRABOX_TOOLS").unwrap());
    let mut node = Process::start(
        Command::new("node")
            .args(["--input-type=module", "-e", script, module, &manifest.to_string()])
            .current_dir(tools),
    );
    node.succeeds().then_some(()).ok_or_else(|| node.output())
}

const CILIUM: &str = "@kubernetes-models/cilium/cilium.io/v2";

#[test]
fn the_kubernetes_example_is_valid_under_the_published_schemas() {
    let read = |name| {
        let path = format!("{}/../examples/kubernetes/{name}", env!("CARGO_MANIFEST_DIR"));
        Document::from_file(path).unwrap().to_value().unwrap()
    };
    validate(CILIUM, &read("policy.json")).unwrap();
    for manifest in read("service.yaml")["items"].as_array().unwrap() {
        let version = manifest["apiVersion"].as_str().unwrap();
        validate(&format!("kubernetes-models/{version}"), manifest).unwrap();
    }
    let mut pod = read("pod.yaml");
    validate("kubernetes-models/v1", &pod).unwrap();
    pod["spec"]["containers"][0]["securityContext"]["runAsUser"] = json!("agent");
    assert!(validate("kubernetes-models/v1", &pod).is_err());
}

#[test]
fn the_cilium_export_is_valid_under_ciliums_schema() {
    let valid = |manifest: &serde_json::Value| validate(CILIUM, manifest);
    let added = [
        ("mcp.example.com", 443, Trust::Untrusted),
        ("93.184.215.14", 8443, Trust::Untrusted),
        ("2606:4700::1", 443, Trust::Untrusted),
    ];
    for policy in [
        policy("limited", &["git.corp.example", "*.example.org", "10.1.0.0/16", "fd00::1"], &added),
        policy("limited", &["git.ci.svc.cluster.local", "*.ci.svc", "*.svc.cluster.local"], &[]),
        policy("limited", &[], &added),
        policy("limited", &[], &[]),
        policy("unrestricted", &[], &[]),
    ] {
        let mut manifest = policy.to_cilium(&CiliumTarget::new("sandbox-7")).unwrap();
        valid(&manifest).unwrap();
        manifest["spec"]["egress"][0]["toFQDNs"] = json!([{ "matchName": "not a name" }]);
        assert!(valid(&manifest).is_err());
    }
}
