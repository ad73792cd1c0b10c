//! The egress proxy, between real sockets on loopback.

mod credentials;
mod decisions;
mod git;
mod lifetime;
mod streams;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use astrabox::audit::{Audit, Event};
use astrabox::catalog::Catalog;
use astrabox::egress::proxy::{Authority, Limits, Listener, Proxy, Sandbox};
use astrabox::egress::{Dialer, FixedResolver};
use astrabox::{Prepared, StaticVault};
use serde_json::{Value, json};
use testkit::client::{Response, Stream};
use testkit::http::{Reply, Request, Server, respond};
use testkit::proxy::{connect, request, tls};

use crate::world::{World, listing};

const KEY: &str = "Canary-7f3a/9b+c1d2e4";

/// A sandbox behind a proxy, and a server with TLS that it knows as `api.test`.
struct Node {
    world: World,
    upstream: Server,
    proxy: Proxy,
    sandbox: Sandbox,
    listener: Listener,
    prepared: Prepared,
    events: Arc<Mutex<Vec<Event>>>,
}

/// What a [`Node`] is made from.
struct Setup {
    agent: Value,
    vault: Value,
    listed: &'static [&'static str],
    limits: Limits,
    catalog: Option<Arc<dyn Catalog>>,
    /// Whether the proxy's dialer trusts the server's certificate.
    trusts_upstream: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            agent: json!({ "program": "shell", "env": { "KEY": "{{secret:key}}" } }),
            vault: vault_with(json!({})),
            listed: &["api.test", "other.test"],
            limits: Limits::default(),
            catalog: None,
            trusts_upstream: true,
        }
    }
}

/// A vault whose secret `key` is for `api.test`, with more fields.
fn vault_with(mut fields: Value) -> Value {
    fields["value"] = json!(KEY);
    fields["hosts"] = json!(["api.test"]);
    json!({ "secrets": { "key": fields } })
}

fn ok(_: &Request, reply: Reply<'_>) -> io::Result<()> {
    respond(reply, 200, &[], "ok")
}

impl Setup {
    /// An Agent with no credential, so that every host is tunnelled.
    fn without_secrets() -> Self {
        Self { agent: json!({ "program": "shell" }), ..Self::default() }
    }

    async fn start(
        self,
        handler: impl Fn(&Request, Reply<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Node {
        self.start_with(Server::start_as(Some("api.test"), handler)).await
    }

    async fn start_with(self, upstream: Server) -> Node {
        let mut resolver = FixedResolver::default();
        for name in ["api.test", "other.test", "unlisted.test"] {
            resolver = resolver.with(name.parse().unwrap(), [127, 0, 0, 1].into());
        }
        let mut dialer = Dialer::builder().resolver(resolver);
        if self.trusts_upstream
            && let Some(certificate) = &upstream.certificate
        {
            dialer = dialer.extra_roots(certificate.as_bytes()).unwrap();
        }
        let dialer = dialer.build();
        let mut vault = None;
        let mut world = World::with(|builder, root| {
            testkit::write(root.join("vault.json"), self.vault.to_string());
            let file = Arc::new(StaticVault::from_file(root.join("vault.json")).unwrap());
            vault = Some(file.clone());
            builder.vault(file).dialer(dialer.clone()).catalog(self.catalog)
        });
        world.context = listing(self.listed);

        let events = Arc::<Mutex<Vec<Event>>>::default();
        let sink = events.clone();
        let proxy = Proxy::new(dialer, Authority::generate().unwrap())
            .vault(vault.unwrap())
            .limits(self.limits)
            .audit(Audit::new(move |event| sink.lock().unwrap().push(event.clone())));
        let prepared = world.prepare(&self.agent).await.unwrap();
        let sandbox = proxy.sandbox("s-1", &prepared);
        let listener = sandbox.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        Node { world, upstream, proxy, sandbox, listener, prepared, events }
    }
}

impl Node {
    fn address(&self) -> SocketAddr {
        self.listener.address().unwrap()
    }

    fn placeholder(&self) -> &str {
        &self.prepared.plan().sandbox.injections[0].placeholder
    }

    /// The server's host and port, under this name.
    fn target(&self, name: &str) -> String {
        format!("{name}:{}", self.upstream.port)
    }

    /// A tunnel to the server under this name.
    fn tunnel(&self, name: &str) -> Box<dyn Stream> {
        let answer = connect(self.address(), &self.target(name));
        assert_eq!(answer.status, 200, "{}", answer.line);
        answer.into_stream()
    }

    /// TLS with `api.test`, by a client that trusts only the proxy's CA.
    fn intercepted(&self) -> Box<dyn Stream> {
        tls(self.tunnel("api.test"), "api.test", self.proxy.authority().certificate_pem()).unwrap()
    }

    /// Sends a request to `api.test` on a new connection. Each `$` is the placeholder.
    fn send(&self, line: &str, headers: &[&str], body: &str) -> Response {
        let fill = |text: &str| text.replace('$', self.placeholder());
        let mut lines = vec![format!("Host: {}", self.target("api.test"))];
        lines.extend(headers.iter().map(|header| fill(header)));
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        request(self.intercepted(), &fill(line), &lines, &fill(body)).unwrap()
    }

    /// Whether a request that asks for the secret in a header reaches the server with it.
    fn fills(&self, line: &str, more_headers: &[&str]) -> bool {
        let headers = [&["X-Key: $"], more_headers].concat();
        assert_eq!(self.send(line, &headers, "").status, 200, "{line}");
        self.received().header("x-key") == Some(KEY)
    }

    /// The one request that the server has had since the last call.
    fn received(&self) -> Request {
        let [only] = self.upstream.take_requests().try_into().unwrap();
        only
    }

    fn save_vault(&self, vault: &Value) {
        testkit::write(self.world.root.path().join("vault.json"), vault.to_string());
    }

    /// The events so far as text, with the server's port as `PORT`.
    fn events(&self) -> Vec<String> {
        let events = self.events.lock().unwrap();
        let port = self.upstream.port.to_string();
        events.iter().map(|event| event.to_string().replace(&port, "PORT")).collect()
    }
}
