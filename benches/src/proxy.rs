//! The egress proxy beside Squid: ending TLS to fill a header, and tunnelling.
//!
//! `api.test` has a secret, so both end its TLS. `files.test` is the same server, tunnelled.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use astrabox::SecretName;
use serde_json::json;
use testkit::{Running, prose, within, write};

use crate::bench::{Bench, astrabox};
use crate::measure::{self, medians, milliseconds};
use crate::servers::{Listening, start_nginx};
use crate::table::{Comparison, Table};

const SECRET: &str = "tk_9fQ2mXw7TbL4vZc8NdH3sJf6YpA1gUe5KoB";
const STREAMS: usize = 1000;

/// The upstream and the proxies' files.
struct Site {
    desk: PathBuf,
    upstream: Listening,
}

pub fn run(bench: &Bench, table: &mut Table) {
    let site = Site::new(bench);
    let [ours, squid, plain_squid] = [site.astrabox(), site.squid(BUMP), site.squid(PLAIN)];

    let per_request = |proxy: &Listening, count: usize, connection: &str| {
        let mut curl =
            site.curl(proxy, &format!("api.test:{}/small?[1-{count}]", site.upstream.port));
        curl.args(["--parallel", "--parallel-max", "16", "-H", connection]);
        proxy.cpu_during(|| drop(measure::run(&mut curl))) / count as f64
    };
    for (work, count, connection, target) in [
        ("the proxy: a request, 16 connections", 30_000, "Connection: keep-alive", 2.0),
        ("the proxy: a request on a new connection", 1000, "Connection: close", 1.0),
    ] {
        let [own, theirs] = medians(
            5,
            [&|| per_request(&ours, count, connection), &|| per_request(&squid, count, connection)],
        );
        table.add(Comparison::of_cpu(work, own, "Squid", theirs).with_target(target));
    }

    for (how, host, squid) in
        [("intercepted", "api.test", &squid), ("tunnelled", "files.test", &plain_squid)]
    {
        let mut cpu = [Vec::new(), Vec::new()].map(std::cell::RefCell::new);
        let download = |proxy: &Listening, index: usize| {
            let mut curl = site.curl(proxy, &format!("{host}:{}/large", site.upstream.port));
            milliseconds(|| {
                cpu[index]
                    .borrow_mut()
                    .push(proxy.cpu_during(|| drop(measure::run(&mut curl))) / 1e3)
            })
        };
        let [own, theirs] = medians(5, [&|| download(&ours, 0), &|| download(squid, 1)]);
        let work = format!("the proxy: 1 GB, {how}");
        table.add(Comparison::of_time(&work, own, "Squid", theirs).with_target(1.0));
        let [own, theirs] = cpu.each_mut().map(|times| measure::median(times.take()));
        table.add(
            Comparison::of_time(&work, own, "Squid", theirs).in_unit("ms of CPU").with_target(1.0),
        );
    }

    let [own, theirs] = [site.astrabox(), site.squid(BUMP)].map(|proxy| site.hold_streams(&proxy));
    let work = "the proxy: 1,000 open streams, intercepted (at most 100 MB)";
    table.add(Comparison::of_time(work, own, "Squid", theirs).in_unit("MB").with_target(1.0));
}

/// Squid's settings for its port, and what follows from them.
const PLAIN: &str = "";
const BUMP: &str = "ssl-bump generate-host-certificates=on tls-cert=ca/ca.pem tls-key=ca/ca-key.pem
    sslcrtd_program CERTGEN
    ssl_bump bump all
    tls_outgoing_options cafile=server.pem
    request_header_access X-Key deny all
    request_header_add X-Key SECRET all";

impl Site {
    fn new(bench: &Bench) -> Self {
        let agent = json!({ "program": "shell", "env": { "KEY": "{{secret:key}}" } });
        let desk = bench.desk(&agent);
        let hosts = json!({ "networking": { "allowed_hosts": ["api.test", "files.test"] } });
        write(desk.join("profile.json"), hosts.to_string());
        let secrets = json!({ "secrets": { "key": { "value": SECRET, "hosts": ["api.test"] } } });
        write(desk.join("vault.json"), secrets.to_string());
        write(desk.join("hosts"), "127.0.0.1 api.test files.test\n");
        write(desk.join("megabyte"), prose(1, 1_000_000));
        // Squid runs as a user of its own.
        let script = "
            new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
            mkdir ca; $new -subj /CN=CA -addext keyUsage=keyCertSign -keyout ca/ca-key.pem -out ca/ca.pem
            $new -subj /CN=api.test -addext subjectAltName=DNS:api.test,DNS:files.test \
              -keyout server-key.pem -out server.pem
            cat ca/ca.pem server.pem >roots.pem; cp -r ca squid-ca; chmod -R a+rX squid-ca
            cp $(command -v security_file_certgen) certgen
            for _ in $(seq 1000); do cat megabyte; done >large";
        measure::run(Command::new("sh").args(["-ec", script]).current_dir(&desk));
        for directory in desk.ancestors().take(2) {
            std::fs::set_permissions(directory, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let small = String::from_utf8(prose(2, 200)).unwrap();
        let server = format!(
            "ssl backlog=4096; root .;
             ssl_certificate server.pem; ssl_certificate_key server-key.pem; ssl_protocols TLSv1.3;
             ssl_conf_command Ciphersuites TLS_AES_256_GCM_SHA384;
             location /small {{ if ($http_x_key != {SECRET}) {{ return 403; }} return 200 '{small}'; }}
             location /stream {{ alias ./large; limit_rate 200; }}"
        );
        Self { upstream: start_nginx(&desk, "", &server), desk }
    }

    fn astrabox(&self) -> Listening {
        Listening::start(|port| {
            let options = "--vault vault.json --ca-dir ca --ca-file server.pem";
            let names = "--resolve api.test=127.0.0.1 --resolve files.test=127.0.0.1";
            astrabox(&self.desk, &format!("proxy {options} {names} --listen 127.0.0.1:{port}"))
        })
    }

    /// One process, without a cache or a log.
    fn squid(&self, port_settings: &str) -> Listening {
        let in_desk = |name: &str| self.desk.join(name).display().to_string();
        let port_settings = port_settings
            .replace("CERTGEN", &in_desk("certgen"))
            .replace("=ca/", &format!("={}/", in_desk("squid-ca")))
            .replace("server.pem", &in_desk("server.pem"))
            .replace("SECRET", SECRET);
        Listening::start(|port| {
            let settings = format!(
                "http_port 127.0.0.1:{port} {port_settings}
                 hosts_file {}
                 pid_filename none
                 access_log none
                 cache_log /dev/null
                 cache deny all
                 cache_mem 0
                 pinger_enable off
                 visible_hostname proxy
                 dns_nameservers 127.0.0.1
                 http_access allow all\n",
                in_desk("hosts")
            );
            write(self.desk.join("squid.conf"), settings);
            let mut squid = Command::new("squid-openssl");
            squid.args(["-N", "-n", &format!("b{port}"), "-f", &in_desk("squid.conf")]);
            squid
        })
    }

    /// Fetches through a proxy with the secret's placeholder, and fails unless the server agrees.
    fn curl(&self, proxy: &Listening, url: &str) -> Command {
        let placeholder = "key".parse::<SecretName>().unwrap().placeholder();
        let mut curl = Command::new("curl");
        curl.current_dir(&self.desk).args([
            "--fail",
            "--no-progress-meter",
            "--fail-early",
            "--http1.1",
            "--cacert",
            "roots.pem",
        ]);
        curl.args([
            "-x",
            &format!("127.0.0.1:{}", proxy.port),
            "-H",
            &format!("X-Key: {placeholder}"),
        ]);
        curl.arg(format!("https://{url}")).stdout(Stdio::null());
        curl
    }

    /// The proxy's memory once each stream has given its first bytes.
    fn hold_streams(&self, proxy: &Listening) -> f64 {
        /// curl makes at most 300 transfers at once.
        const CLIENTS: usize = 4;
        let folder = tempfile::tempdir_in(&self.desk).unwrap();
        let start = |client| {
            let url = format!("api.test:{}/stream?[1-{}]", self.upstream.port, STREAMS / CLIENTS);
            let mut curl = self.curl(proxy, &url);
            curl.args(["-N", "--parallel", "--parallel-immediate", "--parallel-max", "300", "-o"]);
            Running(curl.arg(folder.path().join(format!("{client}-#1"))).spawn().unwrap())
        };
        let _clients: Vec<Running> = (0..CLIENTS).map(start).collect();
        assert!(within(120, || count_files(folder.path()) == STREAMS));
        proxy.peak_megabytes()
    }
}

fn count_files(directory: &Path) -> usize {
    directory.read_dir().unwrap().count()
}
