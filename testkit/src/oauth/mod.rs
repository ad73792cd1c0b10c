//! [`crate::mcp`]'s server behind OAuth, with its own authorization server.
//!
//! It approves every sign-in, rotates refresh tokens, and wants the scope `write` for `wipe`. It
//! follows the specification but for the [`Quirk`]s that it is given, and it is strict: it checks
//! PKCE, the redirect URI and the way a client authenticates.

mod metadata;
mod quirk;
mod tokens;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use url::Url;

use crate::http::{Reply, Request, Server, respond, respond_json};
pub use quirk::Quirk;

/// The secret of every client that has one.
pub const CLIENT_SECRET: &str = "the client's secret";

type Form = BTreeMap<String, String>;

/// An MCP server at `/mcp`, and the authorization server that guards it.
pub struct Provider {
    pub http: Server,
    grant: Arc<Mutex<Grant>>,
}

/// What the provider has issued, and what it was sent.
#[derive(Default)]
pub struct Grant {
    pub quirks: Vec<Quirk>,
    /// The one access token that works.
    pub access: Option<String>,
    pub scope: String,
    /// The one refresh token that works.
    pub refresh: Option<String>,
    pub issued: usize,
    /// The parameters of the last request for the sign-in page.
    pub page: Form,
    /// Each form that the token and the revocation endpoint got.
    pub forms: Vec<Form>,
}

impl Provider {
    pub fn start(quirks: &[Quirk]) -> Self {
        let grant = Arc::new(Mutex::new(Grant { quirks: quirks.to_vec(), ..Grant::default() }));
        let shared = grant.clone();
        let http =
            Server::start(move |request, reply| shared.lock().unwrap().handle(request, reply));
        Self { http, grant }
    }

    /// The MCP server's URL.
    pub fn url(&self) -> String {
        self.http.url("/mcp")
    }

    pub fn grant(&self) -> MutexGuard<'_, Grant> {
        self.grant.lock().unwrap()
    }
}

impl Grant {
    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn handle(&mut self, request: &Request, reply: Reply<'_>) -> io::Result<()> {
        let origin = format!("http://{}", request.header("host").unwrap());
        match request.path() {
            "/register" => self.register(request, reply),
            "/authorize" => self.authorize(&origin, request, reply),
            "/token" => self.issue(&origin, request, reply),
            "/revoke" => self.revoke(request, reply),
            "/mcp" => self.serve_mcp(&origin, request, reply),
            path => self.publish(&origin, path, reply),
        }
    }

    fn register(&self, request: &Request, reply: Reply<'_>) -> io::Result<()> {
        let wanted = request.json();
        if self.has(Quirk::RegistrationForbidden) {
            return respond(reply, 403, &[], "Forbidden");
        }
        if self.has(Quirk::LoopbackOnlyForNative) && wanted["application_type"] != "native" {
            return respond_json(reply, 400, &json!({ "error": "invalid_redirect_uri" }));
        }
        let mut client =
            json!({ "client_id": "registered", "redirect_uris": wanted["redirect_uris"] });
        if self.has(Quirk::RegistersOtherRedirect) {
            client["redirect_uris"] = json!(["https://provider.example/callback"]);
        }
        for quirk in &self.quirks {
            if let Quirk::RegistersWithSecret(method) = quirk {
                client["client_secret"] = CLIENT_SECRET.into();
                client["token_endpoint_auth_method"] = json!(method);
            }
        }
        respond_json(reply, 201, &client)
    }

    fn authorize(&mut self, origin: &str, request: &Request, reply: Reply<'_>) -> io::Result<()> {
        let (_, query) = request.target.split_once('?').unwrap();
        self.page = form(query.as_bytes());
        assert_eq!(self.page["code_challenge_method"], "S256");
        self.scope = self.page.get("scope").cloned().unwrap_or_default();

        let mut answer = vec![("state", self.page["state"].clone())];
        if self.has(Quirk::RefusesResource) && self.page.contains_key("resource") {
            answer.push(("error", "invalid_target".to_owned()));
        } else {
            answer.push(("code", "granted-code".to_owned()));
        }
        if self.has(Quirk::SendsIss) {
            answer.push(("iss", self.stated_issuer(origin).replace("localhost", "127.0.0.1")));
        }
        if self.has(Quirk::SendsAnothersIss) {
            answer.push(("iss", "https://another.example".to_owned()));
        }
        let back = Url::parse_with_params(&self.page["redirect_uri"], answer).unwrap();
        respond(reply, 302, &[&format!("Location: {back}")], "")
    }

    fn serve_mcp(&self, origin: &str, request: &Request, reply: Reply<'_>) -> io::Result<()> {
        if self.has(Quirk::ChallengesOnlyPost) && request.method != "POST" {
            return respond(reply, 405, &[], "");
        }
        let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        if token.is_none() || token != self.access.as_deref() {
            return respond(reply, 401, &[&self.challenge(origin)], "");
        }
        if request.json()["params"]["name"] == "wipe" && !self.scope.contains("write") {
            let challenge = r#"WWW-Authenticate: Bearer error="insufficient_scope", scope="write""#;
            return respond(reply, 403, &[challenge], "");
        }
        crate::mcp::handle(request, reply)
    }
}

fn form(text: &[u8]) -> Form {
    url::form_urlencoded::parse(text).into_owned().collect()
}

/// Plays the browser, and returns the URL that it is sent back to.
pub fn approve(page: &str) -> String {
    crate::client::send("GET", page, &[], "").header("location").unwrap().to_owned()
}
