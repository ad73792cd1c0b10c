//! [`crate::mcp`]'s server behind OAuth, with its own authorization server.
//!
//! It approves every sign-in, rotates refresh tokens, and wants the scope `write` for `wipe`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::http::{Server, respond, respond_json};

#[derive(Default)]
pub struct Provider {
    /// The one access token that works, and its scopes.
    pub access: Option<String>,
    pub scope: String,
    pub refresh: Option<String>,
    pub issued: usize,
    /// Each form that the token and the revocation endpoint got.
    pub forms: Vec<BTreeMap<String, String>>,
}

fn form(text: &[u8]) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text).into_owned().collect()
}

/// `token_host` is where the metadata says that the token endpoint is, if not here.
pub fn start(revocation: bool, token_host: Option<&'static str>) -> (Server, Arc<Mutex<Provider>>) {
    let shared = Arc::<Mutex<Provider>>::default();
    let state = shared.clone();
    let server = Server::start(move |request, reply| {
        let (origin, mut state) =
            (format!("http://{}", request.header("host").unwrap()), state.lock().unwrap());
        let body = form(&request.body);
        match request.path() {
            "/.well-known/oauth-protected-resource" => respond_json(
                reply,
                200,
                &json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin], "scopes_supported": ["read"] }),
            ),
            "/.well-known/oauth-authorization-server" => {
                let endpoint = |name| format!("{origin}/{name}");
                let metadata = json!({
                    "issuer": origin, "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
                    "authorization_endpoint": endpoint("authorize"), "registration_endpoint": endpoint("register"),
                    "token_endpoint": format!("{}/token", token_host.unwrap_or(&origin)),
                    "revocation_endpoint": revocation.then(|| endpoint("revoke")),
                });
                respond_json(reply, 200, &metadata)
            }
            "/register" => respond_json(
                reply,
                201,
                &json!({ "client_id": "registered", "redirect_uris": request.json()["redirect_uris"] }),
            ),
            "/authorize" => {
                let query = form(request.target.split_once('?').unwrap().1.as_bytes());
                assert_eq!(query["code_challenge_method"], "S256");
                state.scope = query.get("scope").cloned().unwrap_or_default();
                respond(
                    reply,
                    302,
                    &[&format!(
                        "Location: {}?code=granted&state={}",
                        query["redirect_uri"], query["state"]
                    )],
                    "",
                )
            }
            "/token" => {
                state.forms.push(body.clone());
                if !body.contains_key("code_verifier")
                    && (state.refresh.is_none()
                        || body.get("refresh_token") != state.refresh.as_ref())
                {
                    return respond_json(reply, 400, &json!({ "error": "invalid_grant" }));
                }
                state.issued += 1;
                (state.access, state.refresh) = (
                    Some(format!("access-{}", state.issued)),
                    Some(format!("refresh-{}", state.issued)),
                );
                respond_json(
                    reply,
                    200,
                    &json!({ "access_token": state.access, "refresh_token": state.refresh, "token_type": "Bearer", "expires_in": 3600 }),
                )
            }
            "/revoke" => {
                (state.access, state.refresh) = (None, None);
                state.forms.push(body);
                respond(reply, 200, &[], "")
            }
            "/mcp"
                if state.access.is_none()
                    || request.header("authorization")
                        != state
                            .access
                            .as_ref()
                            .map(|token| format!("Bearer {token}"))
                            .as_deref() =>
            {
                respond(
                    reply,
                    401,
                    &[&format!(
                        "WWW-Authenticate: Bearer resource_metadata=\"{origin}/.well-known/oauth-protected-resource\""
                    )],
                    "",
                )
            }
            "/mcp"
                if request.json()["params"]["name"] == "wipe" && !state.scope.contains("write") =>
            {
                respond(
                    reply,
                    403,
                    &["WWW-Authenticate: Bearer error=\"insufficient_scope\", scope=\"write\""],
                    "",
                )
            }
            "/mcp" => crate::mcp::handle(request, reply),
            _ => respond(reply, 404, &[], ""),
        }
    });
    (server, shared)
}

/// Plays the browser, and returns the URL that it is sent back to.
pub fn approve(page: &str) -> String {
    crate::client::send("GET", page, &[], "").header("location").unwrap().to_owned()
}
