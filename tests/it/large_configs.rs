//! A `.claude.json` that holds the history of many projects.

use std::time::Duration;

use astrabox::Code;
use astrabox::home::Action;
use serde_json::{Value, json};

use crate::world::{World, codes};

const CACHE: &str = ".astrabox/excerpts-v1.json";

fn agent() -> Value {
    json!({ "program": "claude-code", "mcp_servers": { "s": { "command": "serve-1" } } })
}

/// A home with the Agent, in which an apply has remembered what matters of the large file.
async fn lived_in() -> World {
    let project = json!({ "mcpServers": {}, "history": ["a private prompt ".repeat(20)] });
    let mut projects: Value =
        (0..500).map(|index| (format!("/work/{index}"), project.clone())).collect();
    projects["/work/7"]["disabledMcpServers"] = json!(["t"]);
    let world = World::new();
    world.write(".claude.json", format!("{:#}", json!({ "projects": projects })));
    world.install(&agent()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(world.install(&agent()).await.unwrap().changes, []);
    assert!(!world.read(CACHE).contains("work"));
    world
}

/// The file keeps its size and its inode.
fn replace(world: &World, old: &str, new: &str) {
    world.write(".claude.json", world.read(".claude.json").replacen(old, new, 1));
}

#[tokio::test]
async fn a_change_to_our_entry_is_seen_and_mended_with_all_else_kept() {
    let world = lived_in().await;
    let whole = world.read(".claude.json");
    replace(&world, "serve-1", "serve-2");
    assert_eq!(world.install(&agent()).await.unwrap().changes[0].action, Action::Restore);
    assert!(world.read(".claude.json") == whole);
}

#[tokio::test]
async fn a_projects_setting_is_reported_by_each_run() {
    let world = lived_in().await;
    replace(&world, "\"t\"", "\"s\"");
    for _ in 0..3 {
        let report = world.install(&agent()).await.unwrap();
        assert_eq!(codes(&report.diagnostics), ["HOME_SETTING_CONFLICT /mcp_servers/s"]);
        assert!(report.diagnostics[0].message.contains("/work/7"));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn a_mistake_is_shown_at_its_line_in_the_whole_file() {
    let world = lived_in().await;
    let text = world.read(".claude.json");
    world.write(
        ".claude.json",
        format!("{},\n\"mcpServers\": {{}}}}", text.trim_end().trim_end_matches('}')),
    );
    let problems = world.install(&agent()).await.unwrap_err();
    assert_eq!(problems[0].code, Code::HomeFileUnreadable);
    assert_eq!(problems[0].location.as_ref().unwrap().line, text.lines().count() + 1);
}

#[tokio::test]
async fn a_cache_that_the_agent_has_changed_loses_nothing() {
    let world = lived_in().await;
    let whole = world.read(".claude.json");
    let mut cache = world.json(CACHE);
    for pieces in [json!(["{", "}"]), json!([[0, 9]]), json!([[u64::MAX, u32::MAX]]), json!(7)] {
        cache[".claude.json"][1] = pieces;
        world.write(CACHE, cache.to_string());
        assert_eq!(world.install(&agent()).await.unwrap().changes, []);
        assert!(world.read(".claude.json") == whole);
    }
}
