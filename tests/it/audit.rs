//! The stream of audit events.

use std::sync::{Arc, Mutex};

use astrabox::mcp::Credential;
use astrabox::{Agents, Audit, Document, Home, MemoryAgentStore};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};
use testkit::http::{Server, begin, chunk, respond};
use testkit::{skill, within};

use crate::gateway::{Served, gateway};
use crate::world::{World, parse_vault, server, tool_call};

#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<Value>>>);

impl Events {
    fn audit(&self) -> Audit {
        let events = self.clone();
        Audit::new(move |event| events.0.lock().unwrap().push(json!(event)))
    }

    /// Waits for this many, and takes them without their times.
    fn take(&self, count: usize) -> Vec<Value> {
        assert!(within(30, || self.0.lock().unwrap().len() >= count));
        let mut events = std::mem::take(&mut *self.0.lock().unwrap());
        for event in &mut events {
            assert!(event["time"].is_f64());
            event
                .as_object_mut()
                .unwrap()
                .retain(|key, value| !value.is_null() && key != "time" && key != "elapsed");
        }
        events
    }
}

fn vault() -> Arc<astrabox::StaticVault> {
    Arc::new(parse_vault(
        &json!({ "secrets": { "key": { "value": "the-value", "hosts": ["127.0.0.1"] } } }),
    ))
}

#[tokio::test]
async fn a_save_its_fetch_and_an_apply_say_for_whom_and_with_which_secrets() {
    let git = GitServer::start(Options::default());
    let repo = git.repository("r");
    let commit = repo.commit("main", &[("SKILL.md", skill("a"))]);
    let events = Events::default();
    let world = World::with(|builder, _| builder.audit(events.audit()).vault(vault()));
    let context = world.context.clone().caller("acme");
    let agents = Agents::new(world.astrabox.clone(), Arc::new(MemoryAgentStore::default()));
    let document = Document::from_value(
        &json!({ "program": "pi", "skills": [repo.url], "env": { "KEY": "{{secret:key}}" } }),
    );

    agents.save("a", None, &document, &context).await.unwrap();
    agents.save("a", None, &document, &context).await.unwrap_err();
    let saved = agents.pinned("a", &context).await.unwrap();
    let prepared = world
        .astrabox
        .prepare(&saved.agent, &saved.context(&context).sandbox("s-1"))
        .await
        .unwrap();
    prepared.plan().apply(&Home::open(&world.home).unwrap()).unwrap();

    let fetch = |from: &str| json!({ "event": "fetch", "tenant": "acme", "source": repo.url, "pin": commit, "from": from, "with_credential": false });
    let mut from_cache = fetch("cache");
    from_cache["sandbox"] = json!("s-1");
    let expected = [
        fetch("host"),
        json!({ "event": "save", "tenant": "acme", "agent": "a", "change": "edit", "version": 1 }),
        json!({ "event": "save", "tenant": "acme", "agent": "a", "change": "edit", "error": "AGENT_VERSION_CONFLICT" }),
        from_cache,
        json!({
            "event": "apply",
            "tenant": "acme",
            "sandbox": "s-1",
            "program": "pi",
            "plan": prepared.plan().fingerprint(),
            "home": world.home,
            "secrets": ["key"],
            "changes": 1,
        }),
    ];
    assert_eq!(events.take(5), expected);
}

/// Answers each tool as its name says, as JSON or in a stream.
fn server_of_outcomes() -> Server {
    Server::start(|request, reply| {
        let answer = match request.json()["params"]["name"].as_str().unwrap() {
            "works" => {
                json!({ "id": 7, "result": { "content": [{ "text": "a private result" }] } })
            }
            "fails" => {
                json!({ "id": 7, "result": { "content": ["x".repeat(100_000)], "isError": true } })
            }
            "unknown" => json!({ "id": 7, "error": { "code": -32602 } }),
            "overloaded" => return respond(reply, 429, &[], ""),
            _ => return begin(reply, "text/event-stream"),
        };
        if request.path() == "/json" {
            return respond(reply, 200, &[], answer.to_string());
        }
        begin(reply, "text/event-stream")?;
        chunk(reply, format!("data: {answer}\n\n"))?;
        chunk(reply, "")
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_has_its_real_outcome_and_none_of_its_arguments() {
    let upstream = server_of_outcomes();
    let events = Events::default();
    for path in ["/json", "/stream"] {
        let served = Served::on(&gateway().audit(events.audit()).vault(vault())).await;
        let mut server = server(
            "s",
            json!({
                "url": upstream.url(path),
                "headers": { "X-Key": "{{secret:key}}" },
                "tools": { "exclude": ["hidden"] },
                "timeoutMs": 1000,
            }),
        );
        server.origin.set_caller("acme");
        served.sandbox.attach(&server, Credential::None).await.unwrap();
        for (tool, mut expected) in [
            ("works", json!({ "outcome": "succeeded" })),
            ("fails", json!({ "outcome": "tool_error" })),
            ("unknown", json!({ "outcome": "protocol_error", "code": -32602 })),
            ("overloaded", json!({ "outcome": "http_error", "status": 429 })),
            ("hidden", json!({ "outcome": "refused", "reason": "Unknown tool: hidden" })),
            ("stalls", json!({ "outcome": "timed_out" })),
        ] {
            let params = json!({ "name": tool, "arguments": { "a": "a private argument" } });
            served
                .post(&[], json!({ "id": 7, "method": "tools/call", "params": params }).to_string())
                .text();
            let usual = json!({
                "event": "call",
                "tenant": "acme",
                "sandbox": "test",
                "server": "s",
                "method": "tools/call",
                "tool": tool,
                "secrets": ["key"],
            });
            expected.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
            assert_eq!(events.take(1), [expected], "{path}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_refused_unread_is_reported_too() {
    let events = Events::default();
    let served = Served::on(&gateway().audit(events.audit())).await;
    let server = server("s", json!({ "url": "http://127.0.0.1:9/mcp" }));
    served.sandbox.attach(&server, Credential::None).await.unwrap();
    let reason_for_a_call = || {
        assert_eq!(served.post(&[], tool_call("any")).status, 503);
        let [event] = &events.take(1)[..] else { panic!("more than one event") };
        assert_eq!(
            [&event["server"], &event["method"], &event["outcome"]],
            ["s", "POST", "refused"]
        );
        event["reason"].clone()
    };
    served.sandbox.set_enabled("s", false).unwrap();
    assert_eq!(reason_for_a_call(), "the server is disabled");
    served.sandbox.clear("s");
    assert_eq!(reason_for_a_call(), "the server is cleared");
}
