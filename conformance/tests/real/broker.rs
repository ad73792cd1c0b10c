//! The broker against the reference servers.

use std::time::Duration;

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{Broker, BrokerServer, CallError, Settings};
use astrabox::{Agent, Document};
use serde_json::{Value, json};

use crate::process::{everything, free_port};
use crate::sandbox::Sandbox;
use crate::upstream::Revisions;

async fn start(servers: Value) -> Broker {
    let agent =
        Agent::parse(&Document::from_value(&json!({ "program": "shell", "mcp_servers": servers })))
            .unwrap();
    let policy = Sandbox::new("shell").context.policy();
    let entry = |server| BrokerServer {
        server,
        options: Default::default(),
        policy: policy.clone(),
        credential: Credential::None,
    };
    let broker = Broker::start(
        agent.mcp_servers.into_values().map(entry),
        Settings::default().variables(std::env::vars()),
    );
    broker.settled().await;
    broker
}

#[tokio::test(flavor = "multi_thread")]
async fn on_each_transport_a_server_that_is_killed_in_a_call_fails_it_and_serves_the_next() {
    for transport in ["stdio", "http", "sse"] {
        let directory = tempfile::tempdir().unwrap();
        let port = free_port();
        let mut remote = (transport != "stdio").then(|| everything(transport, port));
        let local = json!({
            "command": "sh",
            "args": ["-c", "echo $$ > pid; exec mcp-server-everything"],
            "cwd": directory.path(),
        });
        let server = match &remote {
            Some((_, url)) => json!({ "type": transport, "url": url }),
            None => local,
        };
        let broker = start(json!({ "all": server })).await;
        let echo = async || {
            let result = broker.call_named("all__echo", json!({ "message": "hi" })).await.unwrap();
            result["content"][0]["text"].clone()
        };
        assert_eq!(echo().await, "Echo: hi");
        assert_eq!(broker.select("add up the sum of two numbers")[0].name, "all__get-sum");

        let kill = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if remote.take().is_none() {
                assert!(
                    std::process::Command::new("sh")
                        .args(["-c", "kill -9 $(cat pid)"])
                        .current_dir(&directory)
                        .status()
                        .unwrap()
                        .success()
                );
            }
        };
        let (outcome, ()) = tokio::join!(
            broker.call(
                "all",
                "trigger-long-running-operation",
                json!({ "duration": 50, "steps": 50 })
            ),
            kill
        );
        assert!(matches!(outcome, Err(CallError::Unavailable(_))), "{transport}: {outcome:?}");
        let _again = (transport != "stdio").then(|| everything(transport, port));
        assert_eq!(echo().await, "Echo: hi", "{transport}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_server_and_a_stateless_one_work_side_by_side() {
    let directory = tempfile::tempdir().unwrap();
    let files = json!({
        "command": "mcp-server-filesystem",
        "args": [directory.path()],
        "tools": { "exclude": ["move_file"] },
    });
    let broker = start(json!({
        "files": files,
        "new": { "url": crate::upstream::start(Revisions::StatelessOnly).await },
    }))
    .await;
    let path = directory.path().join("note");
    broker
        .call_named("files__write_file", json!({ "path": path, "content": "hello" }))
        .await
        .unwrap();
    assert_eq!(std::fs::read_to_string(path).unwrap(), "hello");
    assert!(matches!(
        broker.call_named("files__move_file", json!({})).await,
        Err(CallError::UnknownTool(_))
    ));
    assert!(
        broker
            .call_named("new__test_simple_text", json!({}))
            .await
            .unwrap()
            .to_string()
            .contains("simple text")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_that_requires_a_task_gives_its_result() {
    let (_process, url) = everything("http", free_port());
    let broker = start(json!({ "all": { "url": url } })).await;
    let result =
        broker.call("all", "simulate-research-query", json!({ "topic": "tides" })).await.unwrap();
    assert!(result["content"][0]["text"].as_str().unwrap().contains("tides"), "{result}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_sse_server_is_found_at_a_url_whose_type_says_http() {
    let (_process, url) = everything("sse", free_port());
    let broker = start(json!({ "all": { "type": "http", "url": url } })).await;
    let result = broker.call("all", "echo", json!({ "message": "hi" })).await.unwrap();
    assert_eq!(result["content"][0]["text"], "Echo: hi");
}
