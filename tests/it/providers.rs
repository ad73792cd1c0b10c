//! Signing in to providers as they document themselves, or as their users report them. Each row is
//! one behaviour, with who is known for it.

use std::sync::Arc;

use astrabox::catalog::BuiltinCatalog;
use astrabox::mcp::Credential;
use astrabox::mcp::gateway::State;
use astrabox::mcp::oauth::{Connection, MemoryTokenStore, OAuth, OAuthError, SignIn};
use astrabox::mcp::scopes::{Scope, Scopes};
use astrabox::{Agent, Code, Document, McpServer};
use serde_json::{Value, json};
use testkit::oauth::Quirk::*;
use testkit::oauth::{CLIENT_SECRET, Provider, Quirk, approve};

use crate::gateway::{Served, gateway};
use crate::world::{dialer, listing, tool_call};

struct Row {
    behaviour: &'static str,
    quirks: &'static [Quirk],
    /// The server's `oauth`, in which `ORIGIN` stands for the provider's.
    settings: Value,
}

fn row(behaviour: &'static str, quirks: &'static [Quirk]) -> Row {
    Row { behaviour, quirks, settings: json!({}) }
}

impl Row {
    fn with(self, settings: Value) -> Self {
        Self { settings, ..self }
    }
}

/// Providers that work with no relaxed check.
#[rustfmt::skip]
fn harmless() -> Vec<Row> {
    let registered = || json!({ "client_id": "ours" });
    vec![
        row("the specification, to the letter", &[PromisesIss, SendsIss]),
        row("a stateless server challenges only a POST", &[ChallengesOnlyPost]),
        row("the challenge points nowhere (mcp-remote 181)", &[BareChallenge]),
        row("a well-known place redirects away (Slack)", &[BareChallenge, RedirectsMetadataAway]),
        row("the server is its own provider (MCP 2025-03-26)", &[NoResourceMetadata]),
        row("nothing is published (MCP 2025-03-26)", &[NoResourceMetadata, MetadataAt("/hidden")]),
        row("`resource` is an origin, with no slash (Vercel AI 13988)", &[ResourcePath("")]),
        row("`resource` ends in a slash", &[ResourcePath("/mcp/")]),
        row("the issuer is named with a slash, and stated without (Google)", &[NamedIssuerPath("/")]),
        row("the metadata's URL is named as the issuer", &[NamedIssuerPath("/.well-known/oauth-authorization-server")]),
        row("only OpenID metadata, after a path (Entra, Keycloak)", &[NamedIssuerPath("/t"), StatedIssuerPath("/t"), MetadataAt("/t/.well-known/openid-configuration")]),
        row("OAuth metadata after a path (mcp-remote 174)", &[NamedIssuerPath("/t"), StatedIssuerPath("/t"), MetadataAt("/t/.well-known/oauth-authorization-server")]),
        row("a page on another origin that sends `iss`", &[PageOnAnotherOrigin, SendsIss]),
        row("loopback is for native clients (OpenID Connect)", &[LoopbackOnlyForNative]),
        row("registration answers with another redirect (mcp-remote 292)", &[RegistersOtherRedirect]),
        row("registration chooses the body", &[RegistersWithSecret("client_secret_post"), WantsSecretInBody]),
        row("registration chooses the header (Hydra)", &[RegistersWithSecret("client_secret_basic"), WantsSecretInHeader]),
        row("registration says `none`, and its secret is demanded (Figma)", &[RegistersWithSecret("none"), WantsSecretInBody]),
        row("no registration (GitHub, HubSpot, Zoom)", &[NoRegistration, WantsSecretInHeader]).with(registered()),
        row("a refresh token needs `access_type` (Google)", &[RefreshOnlyWith("access_type", "offline")]),
        row("a refresh token needs `offline_access` (Entra)", &[RefreshOnlyWith("scope", "offline_access")]).with(json!({ "scopes": ["read"] })),
        row("the page needs a parameter (Auth0)", &[RefreshOnlyWith("audience", "api")]).with(json!({ "parameters": { "audience": "api" } })),
        row("refresh tokens aren't rotated (Google)", &[KeepsRefreshToken]),
        row("the lifetime is text", &[LifetimeAsText]),
        row("there is no lifetime (Linear)", &[NoLifetime]),
        row("answers are forms, and errors have status 200 (GitHub)", &[FormEncodedAnswers, ErrorsWith200, DeadTokenError("bad_refresh_token")]),
        row("tokens are nested, and errors have status 200 (Slack)", &[NestedTokens, ErrorsWith200, DeadTokenError("invalid_refresh_token")]),
        row("a dead token is `unauthorized_client` (Atlassian)", &[DeadTokenError("unauthorized_client")]),
    ]
}

/// Providers that fail a safety check, each with the setting that relaxes it.
#[rustfmt::skip]
fn needing_a_relaxed_check() -> Vec<Row> {
    let relax = |check: &str, value: Value| json!({ "relax": { check: value } });
    vec![
        row("a page on another origin, and no `iss` (Slack, Figma)", &[PageOnAnotherOrigin]).with(relax("missing_iss", json!(true))),
        row("the issuer lacks the path that it is named by (Atlassian)", &[NamedIssuerPath("/id")]).with(relax("stated_issuer", json!("ORIGIN"))),
        row("the issuer is a template (Entra)", &[StatedIssuerPath("/{tenantid}/v2.0")]).with(relax("stated_issuer", json!("ORIGIN/{tenantid}/v2.0"))),
        row("PKCE isn't listed (Entra, Cognito)", &[UnlistedPkce]).with(relax("unlisted_pkce", json!(true))),
        row("`resource` is refused (Entra)", &[RefusesResource, RefreshWantsScope]).with(relax("omit_resource", json!(true))),
    ]
}

/// Providers that are refused with every check relaxed, each with a part of the message.
#[rustfmt::skip]
fn refused() -> Vec<(Row, &'static str)> {
    vec![
        (row("the server passes as another (LiteLLM 36803)", &[ResourcePath("/other")]), "says that it is"),
        (row("an issuer that the settings don't name", &[StatedIssuerPath("/other")]), "another issuer"),
        (row("PKCE without S256", &[PlainPkceOnly]), "PKCE with S256"),
        (row("`iss` is promised and missing", &[PromisesIss]), "lacks the `iss`"),
        (row("`iss` is another provider's", &[SendsAnothersIss]), "https://another.example answered"),
        (row("no registration, and no client (Slack)", &[NoRegistration]), "`oauth.client_id`"),
        (row("registration is for approved clients (Figma, Okta)", &[RegistrationForbidden]), "403 Forbidden"),
    ]
}

/// A user with the provider's server in an `mcp.json`.
struct User {
    provider: Provider,
    oauth: OAuth,
    server: McpServer,
    connection: Connection,
}

impl User {
    async fn new(scope: Scope, quirks: &[Quirk], settings: &Value) -> Self {
        let provider = Provider::start(quirks);
        let servers =
            json!({ "mcpServers": { "s": { "url": provider.url(), "oauth": settings } } });
        let [home, project] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let directory = if scope == Scope::User { &home } else { &project }.path().join(".test");
        std::fs::create_dir(&directory).unwrap();
        let text = servers.to_string().replace("ORIGIN", &provider.http.url(""));
        std::fs::write(directory.join("mcp.json"), text).unwrap();

        let dialer = dialer().build();
        let oauth = OAuth::new(dialer.clone(), Arc::new(MemoryTokenStore::default()));
        let scopes = Scopes::new(home.path(), ".test").project(project.path()).trust_all(true);
        let server = scopes.load(&dialer, &oauth, "me").await.servers.remove(0).server;
        let policy = listing(&["127.0.0.1", "localhost"]).policy();
        let connection = oauth.connection("me", &server, &policy).unwrap();
        Self { provider, oauth, server, connection }
    }

    async fn sign_in(&self) -> Result<(), OAuthError> {
        let mut sign_in = SignIn::new("http://localhost:1/back");
        sign_in.client_secret = Some(CLIENT_SECRET.into());
        let page = self.connection.begin(&sign_in).await?;
        self.oauth.finish("me", &approve(page.as_str())).await.map(drop)
    }

    async fn refusal(&self) -> String {
        self.sign_in().await.unwrap_err().to_string()
    }
}

/// A sign-in works, outlasts two access tokens, and is seen to end when the provider ends it.
async fn assert_works(Row { behaviour, quirks, settings }: &Row) {
    let user = User::new(Scope::User, quirks, settings).await;
    user.sign_in().await.unwrap_or_else(|error| panic!("{behaviour}: {error}"));
    let served = Served::on(&gateway()).await;
    let credential = Credential::Connection(user.connection.clone());
    served.sandbox.attach(&user.server, credential).await.unwrap();
    for _ in 0..3 {
        assert_eq!(served.post(&[], tool_call("nap")).status, 200, "{behaviour}");
        user.provider.grant().access = None;
    }
    user.provider.grant().refresh = None;
    assert_eq!(served.post(&[], tool_call("nap")).status, 502, "{behaviour}");
    assert_eq!(served.state(), State::NeedsSignIn, "{behaviour}");
}

#[tokio::test(flavor = "multi_thread")]
async fn harmless_differences_need_no_relaxed_check() {
    for row in harmless() {
        assert_works(&row).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_check_names_the_setting_that_relaxes_it() {
    for row in needing_a_relaxed_check() {
        let check = row.settings["relax"].as_object().unwrap().keys().next().unwrap();
        let refusal = User::new(Scope::User, row.quirks, &json!({})).await.refusal().await;
        assert!(refusal.contains(&format!("`oauth.relax.{check}`")), "{refusal}");
        assert_works(&row).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_projects_file_relaxes_nothing_even_when_it_is_trusted() {
    for Row { quirks, settings, .. } in needing_a_relaxed_check() {
        let refusal = User::new(Scope::Project, quirks, &settings).await.refusal().await;
        assert!(refusal.contains("`oauth.relax."), "{refusal}");
    }
}

#[test]
fn an_administrator_may_relax_a_check_and_an_agents_author_may_not() {
    let relax = json!({ "relax": { "missing_iss": true } });
    for oauth in [relax, json!({ "parameters": { "audience": "api" } })] {
        let server = json!({ "url": "https://mcp.example.com", "oauth": oauth });
        let agent = json!({ "program": "codex", "mcp_servers": { "s": server } });
        let problems = Agent::parse(&Document::json(agent.to_string())).unwrap_err();
        assert_eq!(problems.first().unwrap().code, Code::AgentMcpFieldReserved);

        let catalog = json!({ "mcp_servers": { "s": { "server": server } } });
        BuiltinCatalog::parse(&Document::json(catalog.to_string())).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn some_providers_are_refused_whatever_is_relaxed() {
    let settings = json!({ "relax": {
        "stated_issuer": "https://known.example",
        "missing_iss": true,
        "unlisted_pkce": true,
        "omit_resource": true,
    } });
    for (Row { behaviour, quirks, .. }, expected) in refused() {
        let user = User::new(Scope::User, quirks, &settings).await;
        let refusal = user.refusal().await;
        assert!(refusal.contains(expected), "{behaviour}: {refusal}");
        assert!(user.provider.grant().forms.is_empty(), "{behaviour}: a code was sent");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clients_secret_goes_only_to_the_configured_issuer() {
    let settings = json!({ "client_id": "ours", "issuer": "https://auth.example.com" });
    let refusal = User::new(Scope::User, &[], &settings).await.refusal().await;
    assert!(refusal.contains("`oauth.issuer` allows only https://auth.example.com"), "{refusal}");

    let settings = json!({ "client_id": "ours", "issuer": "ORIGIN" });
    assert_works(&row("the named issuer", &[WantsSecretInHeader]).with(settings)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clients_secret_does_not_follow_a_server_to_another_provider() {
    let user = User::new(Scope::User, &[], &json!({ "client_id": "ours" })).await;
    user.sign_in().await.unwrap();
    // Not even once the server has had the sign-in end.
    let served = Served::on(&gateway()).await;
    served
        .sandbox
        .attach(&user.server, Credential::Connection(user.connection.clone()))
        .await
        .unwrap();
    user.provider.grant().access = None;
    user.provider.grant().refresh = None;
    assert_eq!(served.sandbox.check("s").await.unwrap(), State::NeedsSignIn);
    assert!(!user.connection.is_signed_in().await.unwrap());

    user.provider.grant().quirks = vec![TokenOrigin("http://localhost:1")];
    let refusal = user.refusal().await;
    assert!(refusal.contains("set `oauth.issuer`"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_providers_error_is_shown_without_the_secrets_that_it_repeats() {
    let quirks = [RegistersWithSecret("client_secret_post"), EchoesRequestInError];
    let user = User::new(Scope::User, &quirks, &json!({})).await;
    let refusal = user.refusal().await;
    assert!(refusal.contains("invalid_grant") && refusal.contains("grant_type"), "{refusal}");
    let sent = user.provider.grant().forms[0].clone();
    for field in ["code", "code_verifier", "client_secret"] {
        assert!(!refusal.contains(&sent[field]), "{refusal}");
    }
}
