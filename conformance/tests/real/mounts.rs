//! Homes and caches as containers have them: volumes, mounted files and an image's overlay.

use astrabox::{AstraBox, Code, Diagnostics, Document, Home, Report};
use serde_json::{Value, json};
use testkit::git::{GitServer, Options};
use testkit::{prose, skill, snapshot, visible};

use crate::mount::Mount;
use crate::sandbox::Sandbox;

fn agent(version: &str) -> Value {
    let server = json!({ "command": "serve", "args": [version] });
    let skill = json!({ "name": "style", "description": "Use it.", "instructions": version });
    json!({ "mcp_servers": { "s": server }, "skills": [skill] })
}

/// Applies an Agent, after checking that a preview says the same.
async fn install(sandbox: &Sandbox, agent: &Value) -> Result<Report, Diagnostics> {
    let document = Document::from_value(agent);
    let prepared = sandbox.astrabox.prepare_document(&document, &sandbox.context).await.unwrap();
    let home = Home::create(&sandbox.home).unwrap();
    let foreseen = prepared.plan().diff(&home);
    let result = prepared.plan().apply(&home);
    assert_eq!(foreseen, result);
    result
}

/// Adds, edits, updates and removes. The edit must be saved, and the home end as it began.
async fn goes_through_a_life_cycle(sandbox: &Sandbox, skill_directory: &str) {
    let before = visible(&sandbox.home);
    install(sandbox, &agent("one")).await.unwrap();
    sandbox.write(&format!("home/{skill_directory}/style/notes"), "my notes");

    install(sandbox, &agent("two")).await.unwrap();
    let files = visible(&sandbox.home);
    assert_eq!(files.values().filter(|text| text.contains("two")).count(), 2, "{files:?}");
    assert!(install(sandbox, &agent("two")).await.unwrap().changes.is_empty());

    install(sandbox, &json!({})).await.unwrap();
    assert_eq!(visible(&sandbox.home), before);
    assert!(snapshot(&sandbox.home).values().any(|text| text == "my notes"));
}

#[tokio::test]
async fn a_programs_directory_may_be_a_volume() {
    for (program, volume, skills) in [
        ("claude-code", ".claude", ".claude/skills"),
        ("claude-code", ".claude/skills", ".claude/skills"),
        ("codex", ".codex", ".agents/skills"),
        ("codex", ".astrabox", ".agents/skills"),
    ] {
        let sandbox = Sandbox::new(program);
        let _volume = Mount::volume("size=16m", sandbox.home.join(volume));
        goes_through_a_life_cycle(&sandbox, skills).await;
    }
}

#[tokio::test]
async fn a_config_may_be_a_mounted_file() {
    let sandbox = Sandbox::new("claude-code");
    let original = "{\n  \"mine\": true\n}\n";
    sandbox.write("outside.json", original);
    let outside = sandbox.root.path().join("outside.json");
    let _file = Mount::file("bind", &outside, sandbox.home.join(".claude.json"));

    goes_through_a_life_cycle(&sandbox, ".claude/skills").await;
    assert_eq!(std::fs::read_to_string(&outside).unwrap(), original);
    install(&sandbox, &agent("three")).await.unwrap();
    assert!(std::fs::read_to_string(&outside).unwrap().contains("three"));
}

#[tokio::test]
async fn a_mount_that_cannot_take_the_change_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new("claude-code");
    sandbox.write("outside.json", "{}");
    let outside = sandbox.root.path().join("outside.json");
    let large = agent(&"x".repeat(30_000));
    let mounts: [&dyn Fn() -> Mount; 4] = [
        &|| Mount::volume("nr_inodes=2", sandbox.home.join(".claude")),
        &|| Mount::volume("ro", sandbox.home.join(".claude")),
        &|| Mount::volume("size=16k", sandbox.home.join(".claude")),
        &|| Mount::file("bind,ro", &outside, sandbox.home.join(".claude.json")),
    ];
    for mount in mounts {
        let _mount = mount();
        let before = snapshot(&sandbox.home);
        assert_eq!(install(&sandbox, &large).await.unwrap_err()[0].code, Code::HomeUnwritable);
        assert_eq!(snapshot(&sandbox.home), before);
    }
}

#[tokio::test]
async fn a_skill_that_holds_a_mount_is_not_replaced() {
    let mut sandbox = Sandbox::new("claude-code");
    sandbox.write("style/SKILL.md", skill("style"));
    sandbox.write("style/scripts/run", "mine");
    let agent = json!({ "skills": ["./style"] });
    sandbox.prepare(&agent).await;
    let source = sandbox.root.path().join("style/scripts");
    let target = sandbox.home.join(".claude/skills/style/scripts");
    let _scripts = Mount::new(&["--bind", source.to_str().unwrap()], target);

    assert_eq!(install(&sandbox, &json!({})).await.unwrap_err()[0].code, Code::HomeUnwritable);
    assert_eq!(snapshot(source)["run"], "mine");
}

/// An overlay refuses to rename a directory that comes from the image.
#[tokio::test]
async fn a_home_that_was_prepared_in_an_image_is_updated_in_the_container() {
    let mut sandbox = Sandbox::new("claude-code");
    let layers = Mount::volume("size=16m", sandbox.root.path().join("layers"));
    let [image, upper, work, merged] = ["image", "upper", "work", "merged"].map(|name| {
        std::fs::create_dir(layers.0.join(name)).unwrap();
        layers.0.join(name)
    });
    sandbox.home = image.clone();
    install(&sandbox, &agent("one")).await.unwrap();
    testkit::write(image.join(".claude/skills/style/notes"), "my notes");

    let [image, upper, work] = [&image, &upper, &work].map(|path| path.display());
    let options = format!("lowerdir={image},upperdir={upper},workdir={work},userxattr");
    let _overlay = Mount::new(&["-t", "overlay", "-o", &options, "overlay"], merged.clone());
    sandbox.home = merged;
    install(&sandbox, &agent("two")).await.unwrap();
    let skill = snapshot(sandbox.home.join(".claude/skills/style"));
    assert_eq!(skill.len(), 1, "{skill:?}");
    assert!(skill["SKILL.md"].contains("two"), "{skill:?}");
    assert!(snapshot(&sandbox.home).values().any(|text| text == "my notes"));
}

#[tokio::test]
async fn a_cache_on_a_small_volume_makes_room() {
    let mut sandbox = Sandbox::new("claude-code");
    let cache = Mount::volume("size=16m", sandbox.root.path().join("cache"));
    sandbox.astrabox = AstraBox::builder().cache_dir(&cache.0).build().unwrap();
    let git = GitServer::start(Options::default());
    let repo = git.repository("r.git");
    for (seed, mebibytes) in [(1, 6), (2, 6), (3, 6), (4, 20), (5, 6)] {
        let data = prose(seed, mebibytes << 20);
        repo.commit("main", &[("SKILL.md", skill("big").as_bytes()), ("data", &data)]);
        install(&sandbox, &json!({ "skills": [repo.url] })).await.unwrap();
        assert!(std::fs::read(sandbox.home.join(".claude/skills/big/data")).unwrap() == data);
    }
}
