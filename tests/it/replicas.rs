//! Sign-ins between processes that share only their stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use astrabox::BackendError;
use astrabox::mcp::Credential;
use astrabox::mcp::oauth::{
    MemorySignInStore, MemoryTokenStore, OAuth, PendingSignIn, SignIn, SignInStore, TokenKey,
    TokenStore, Tokens,
};
use serde_json::json;
use testkit::oauth::{Provider, approve};

use crate::gateway::{Served, gateway};
use crate::world::{dialer, listing, server, tool_call};

/// Both stores. What goes in passes through JSON, as into a database.
#[derive(Default)]
struct Shared {
    tokens: MemoryTokenStore,
    sign_ins: MemorySignInStore,
    /// How many more saves work. After those, all fail.
    saves_left: AtomicUsize,
}

#[async_trait::async_trait]
impl TokenStore for Shared {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BackendError> {
        self.tokens.load(key).await
    }

    async fn save(&self, key: &TokenKey, tokens: Option<&Tokens>) -> Result<(), BackendError> {
        let counted = self.saves_left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        counted.map_err(|_| BackendError::transient("the database is down"))?;
        let tokens: Option<Tokens> = serde_json::from_value(json!(tokens)).unwrap();
        self.tokens.save(key, tokens.as_ref()).await
    }

    async fn lock(&self, key: &TokenKey) -> Result<Box<dyn Send>, BackendError> {
        self.tokens.lock(key).await
    }
}

#[async_trait::async_trait]
impl SignInStore for Shared {
    async fn put(&self, sign_in: PendingSignIn) -> Result<(), BackendError> {
        self.sign_ins.put(serde_json::from_value(json!(sign_in)).unwrap()).await
    }

    async fn take(&self, id: &str) -> Result<Option<PendingSignIn>, BackendError> {
        self.sign_ins.take(id).await
    }
}

/// Two replicas' gateways, after a sign-in that began on one and ended on the other.
async fn signed_in(provider: &Provider, shared: &Arc<Shared>) -> [Served; 2] {
    shared.saves_left.store(usize::MAX, SeqCst);
    let server = server("s", json!({ "url": provider.url(), "oauth": {} }));
    let [first, second] =
        [(); 2].map(|()| OAuth::new(dialer().build(), shared.clone()).sign_ins(shared.clone()));
    let begun_on = first.connection("me", &server, &listing(&["127.0.0.1"]).policy()).unwrap();
    let callback =
        approve(begun_on.begin(&SignIn::new("http://localhost:1/back")).await.unwrap().as_str());
    let ended_on = second.finish("me", &callback).await.unwrap();
    assert!(first.finish("me", &callback).await.is_err());

    let gateways = [Served::on(&gateway()).await, Served::on(&gateway()).await];
    for (served, connection) in gateways.iter().zip([begun_on, ended_on]) {
        served.sandbox.attach(&server, Credential::Connection(connection)).await.unwrap();
    }
    gateways
}

fn spent_refresh_tokens(provider: &Provider) -> Vec<String> {
    provider.grant().forms.iter().filter_map(|form| form.get("refresh_token").cloned()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn of_replicas_that_need_a_new_token_at_once_one_refreshes() {
    let provider = Provider::start(&[]);
    let gateways = signed_in(&provider, &Arc::default()).await;
    for round in 1..=5 {
        provider.grant().access = None;
        std::thread::scope(|scope| {
            for served in gateways.iter().cycle().take(6) {
                scope.spawn(|| assert_eq!(served.post(&[], tool_call("nap")).status, 200));
            }
        });
        assert_eq!(spent_refresh_tokens(&provider).len(), round);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_that_could_not_be_stored_is_not_repeated_and_is_stored_later() {
    let provider = Provider::start(&[]);
    let shared = Arc::default();
    let [first, second] = signed_in(&provider, &shared).await;
    provider.grant().access = None;
    // The store fails between the mark and the new tokens.
    shared.saves_left.store(1, SeqCst);
    assert_eq!(first.post(&[], tool_call("nap")).status, 502);

    shared.saves_left.store(usize::MAX, SeqCst);
    assert!(testkit::within(30, || second.post(&[], tool_call("nap")).status == 200));
    assert_eq!(spent_refresh_tokens(&provider).len(), 1);
}
