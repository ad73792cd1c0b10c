//! Signing in, refreshing and signing out, against a provider that rotates its tokens.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use astrabox::mcp::Credential;
use astrabox::mcp::gateway::State;
use astrabox::mcp::oauth::{
    Connection, FileTokenStore, MemoryTokenStore, OAuth, OAuthError, Revocation, SignIn, TokenStore,
};
use serde_json::{Value, json};
use testkit::oauth::{Provider, Quirk, approve};

use crate::gateway::{Served, gateway};
use crate::world::{dialer, listing, server, tool_call};

/// Someone with a sandbox of their own, whose one server uses their connection to the provider.
struct Person {
    oauth: OAuth,
    connection: Connection,
    served: Served,
}

impl Person {
    async fn new(provider: &Provider) -> Self {
        Self::with_store(provider, "user-1", Arc::new(MemoryTokenStore::default())).await
    }

    async fn with_file(provider: &Provider, name: &str, path: &Path) -> Self {
        Self::with_store(provider, name, Arc::new(FileTokenStore::new(path))).await
    }

    async fn with_store(provider: &Provider, name: &str, store: Arc<dyn TokenStore>) -> Self {
        let oauth = OAuth::new(dialer().build(), store);
        let definition = server("s", json!({ "url": provider.url(), "oauth": {} }));
        let policy = listing(&["127.0.0.1"]).policy();
        let connection = oauth.connection(name, &definition, &policy).unwrap();
        let served = Served::on(&gateway()).await;
        let credential = Credential::Connection(connection.clone());
        served.sandbox.attach(&definition, credential).await.unwrap();
        Self { oauth, connection, served }
    }

    async fn callback(&self) -> Result<String, OAuthError> {
        Ok(approve(self.connection.begin(&SignIn::new("http://127.0.0.1:1/back")).await?.as_str()))
    }

    async fn sign_in(&self) {
        self.oauth.finish(self.connection.person(), &self.callback().await.unwrap()).await.unwrap();
    }

    fn call(&self, tool: &str) -> u16 {
        self.served.post(&[], tool_call(tool)).status
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sign_in_serves_only_the_person_who_made_it() {
    let provider = Provider::start(&[]);
    let store = Arc::new(MemoryTokenStore::default());
    let first = Person::with_store(&provider, "user-1", store.clone()).await;
    let second = Person::with_store(&provider, "user-2", store).await;
    assert_eq!(first.served.state(), State::NeedsSignIn);
    assert_eq!(first.call("nap"), 502);

    first.sign_in().await;
    assert_eq!(first.call("nap"), 200);
    assert_eq!(first.served.sandbox.status()[0].signed_in_as.as_deref(), Some("user-1"));
    assert_eq!(second.call("nap"), 502);
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_can_finish_another_persons_sign_in() {
    let provider = Provider::start(&[]);
    let person = Person::new(&provider).await;
    let callback = person.callback().await.unwrap();
    assert!(person.oauth.finish("user-2", &callback).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_sign_in_asks_for_a_scope_that_the_server_wanted() {
    let provider = Provider::start(&[]);
    let person = Person::new(&provider).await;
    person.sign_in().await;
    assert_eq!(person.call("wipe"), 502);
    assert_eq!(person.served.state(), State::ScopeNeeded(vec!["write".into()]));

    person.sign_in().await;
    assert_eq!(person.call("wipe"), 200);
    assert_eq!(provider.grant().scope, "write read");
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_out_revokes_the_refresh_token() {
    let provider = Provider::start(&[]);
    let person = Person::new(&provider).await;
    person.sign_in().await;
    assert_eq!(person.connection.sign_out().await.unwrap(), Revocation::Revoked);

    let forms = provider.grant().forms.clone();
    let revoked: Vec<&String> = forms.iter().filter_map(|form| form.get("token")).collect();
    assert!(revoked.contains(&&"refresh-1".to_owned()), "{revoked:?}");
    assert_eq!(person.call("nap"), 502);
    assert_eq!(person.connection.sign_out().await.unwrap(), Revocation::NotSignedIn);
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_out_says_so_if_the_provider_cannot_revoke() {
    let provider = Provider::start(&[Quirk::NoRevocation]);
    let person = Person::new(&provider).await;
    person.sign_in().await;
    assert_eq!(person.connection.sign_out().await.unwrap(), Revocation::Unsupported);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_the_provider_has_dropped_needs_a_new_sign_in() {
    let provider = Provider::start(&[]);
    let person = Person::new(&provider).await;
    person.sign_in().await;
    *provider.grant() = Default::default();
    assert_eq!(person.call("nap"), 502);
    assert_eq!(person.served.state(), State::NeedsSignIn);

    person.sign_in().await;
    assert_eq!(person.call("nap"), 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_owner_can_read_the_token_file() {
    let provider = Provider::start(&[]);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/tokens.json");
    Person::with_file(&provider, "user-1", &path).await.sign_in().await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_calls_in_two_processes_share_one_refresh_that_is_stored() {
    let provider = Provider::start(&[]);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tokens.json");
    let processes = [
        Person::with_file(&provider, "user-1", &path).await,
        Person::with_file(&provider, "user-1", &path).await,
    ];
    processes[0].sign_in().await;
    let call_at_once = |expected_tokens: usize| {
        std::thread::scope(|scope| {
            for process in processes.iter().cycle().take(8) {
                scope.spawn(|| assert_eq!(process.call("nap"), 200));
            }
        });
        let forms = provider.grant().forms.clone();
        assert_eq!(forms.len(), expected_tokens);
        assert_eq!(forms[expected_tokens - 1]["resource"], provider.url());
        let stored = std::fs::read_to_string(&path).unwrap();
        assert!(stored.contains(&format!("refresh-{expected_tokens}")));
    };

    // The server refuses the token before its time is up.
    provider.grant().access = None;
    call_at_once(2);

    // The token's time is up.
    provider.grant().access = None;
    let mut stored: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    stored["entries"]["user-1"][provider.url()]["refresh_at"] = 1.into();
    std::fs::write(&path, stored.to_string()).unwrap();
    call_at_once(3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_the_server_names_is_held_to_the_policy() {
    let provider = Provider::start(&[Quirk::TokenOrigin("https://wiki.corp.example")]);
    let refusal = Person::new(&provider).await.callback().await.unwrap_err();
    assert!(refusal.to_string().contains("`wiki.corp.example` is not a public host"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_file_of_format_1_is_understood() {
    let provider = Provider::start(&[]);
    provider.grant().refresh = Some("refresh-0".into());
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tokens.json");
    let stored = include_str!("formats/tokens-1.json");
    std::fs::write(&path, stored.replace("http://127.0.0.1:1", &provider.http.url(""))).unwrap();
    assert_eq!(Person::with_file(&provider, "local", &path).await.call("nap"), 200);
}
