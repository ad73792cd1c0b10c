//! Signing in, refreshing and signing out, against a provider that rotates its tokens.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use astrabox::mcp::Credential;
use astrabox::mcp::gateway::State;
use astrabox::mcp::oauth::{
    Connection, FileTokenStore, MemoryTokenStore, OAuth, OAuthError, Revocation, SignIn, TokenStore,
};
use serde_json::json;
use testkit::http::Server;
use testkit::oauth::{approve, start};

use crate::gateway::{Served, gateway};
use crate::world::{dialer, listing, server, tool_call};

struct Person {
    oauth: OAuth,
    connection: Connection,
    served: Served,
}

impl Person {
    async fn at(upstream: &Server, name: &str, store: Arc<dyn TokenStore>) -> Self {
        let (oauth, served) = (OAuth::new(dialer().build(), store), Served::on(&gateway()).await);
        let definition = server("s", json!({ "url": upstream.url("/mcp"), "oauth": {} }));
        let connection =
            oauth.connection(name, &definition, &listing(&["127.0.0.1"]).policy()).unwrap();
        served
            .sandbox
            .attach(&definition, Credential::Connection(connection.clone()))
            .await
            .unwrap();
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
async fn a_connection_is_one_persons_steps_up_and_is_revoked() {
    let ((upstream, provider), store) = (start(true, None), Arc::new(MemoryTokenStore::default()));
    let (first, second) = (
        Person::at(&upstream, "user-1", store.clone()).await,
        Person::at(&upstream, "user-2", store).await,
    );
    assert_eq!((first.served.state(), first.call("nap")), (State::NeedsSignIn, 502));
    assert!(first.oauth.finish("user-2", &first.callback().await.unwrap()).await.is_err());

    first.sign_in().await;
    assert_eq!((first.call("nap"), second.call("nap")), (200, 502));
    assert_eq!(first.served.sandbox.status()[0].signed_in_as.as_deref(), Some("user-1"));
    assert_eq!(
        (first.call("wipe"), first.served.state()),
        (502, State::ScopeNeeded(vec!["write".into()]))
    );
    first.sign_in().await;
    assert_eq!((first.call("wipe"), provider.lock().unwrap().scope.as_str()), (200, "write read"));

    assert_eq!(first.connection.sign_out().await.unwrap(), Revocation::Revoked);
    assert!(
        provider
            .lock()
            .unwrap()
            .forms
            .iter()
            .any(|form| form.get("token").is_some_and(|token| token == "refresh-2"))
    );
    assert_eq!(
        (first.call("nap"), first.connection.sign_out().await.unwrap()),
        (502, Revocation::NotSignedIn)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_calls_in_two_processes_share_one_refresh_that_is_stored() {
    let ((upstream, provider), directory) = (start(false, None), tempfile::tempdir().unwrap());
    let path = directory.path().join("new/tokens.json");
    let nodes = futures_util::future::join_all(
        [(); 2].map(|()| Person::at(&upstream, "user-1", Arc::new(FileTokenStore::new(&path)))),
    )
    .await;
    nodes[0].sign_in().await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    for (round, expire_by_clock) in [(2, false), (3, true)] {
        provider.lock().unwrap().access = None;
        if expire_by_clock {
            let mut stored: serde_json::Value =
                serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            stored["entries"]["user-1"][upstream.url("/mcp")]["refresh_at"] = 1.into();
            std::fs::write(&path, stored.to_string()).unwrap();
        }
        std::thread::scope(|scope| {
            for node in nodes.iter().cycle().take(8) {
                scope.spawn(|| assert_eq!(node.call("nap"), 200));
            }
        });
        let forms = provider.lock().unwrap().forms.clone();
        assert_eq!((forms.len(), &forms[round - 1]["resource"]), (round, &upstream.url("/mcp")));
        assert!(std::fs::read_to_string(&path).unwrap().contains(&format!("refresh-{round}")));
    }

    *provider.lock().unwrap() = Default::default();
    assert_eq!((nodes[0].call("nap"), nodes[0].served.state()), (502, State::NeedsSignIn));
    nodes[0].sign_in().await;
    assert_eq!(nodes[1].connection.sign_out().await.unwrap(), Revocation::Unsupported);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_that_the_server_names_is_held_to_the_policy() {
    let (upstream, _) = start(false, Some("https://wiki.corp.example"));
    let refusal = Person::at(&upstream, "user-1", Arc::new(MemoryTokenStore::default()))
        .await
        .callback()
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("`wiki.corp.example` is not a public host"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_file_of_format_1_is_understood() {
    let ((upstream, provider), directory) = (start(false, None), tempfile::tempdir().unwrap());
    let path = directory.path().join("tokens.json");
    std::fs::write(
        &path,
        include_str!("formats/tokens-1.json").replace("http://127.0.0.1:1", &upstream.url("")),
    )
    .unwrap();
    provider.lock().unwrap().refresh = Some("refresh-0".into());
    assert_eq!(
        Person::at(&upstream, "local", Arc::new(FileTokenStore::new(&path))).await.call("nap"),
        200
    );
}
