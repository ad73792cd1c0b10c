//! `--store`, and `astrabox store`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::Desk;

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("a/SKILL.md", testkit::skill("a"));
    desk.write("agent.yaml", "{program: pi, skills: [./a]}");
    desk
}

const PREPARE: &str = "prepare agent.yaml --local-root . --store store";

#[test]
fn a_home_keeps_its_mount_until_it_is_released() {
    let desk = desk();
    assert_eq!(desk.code("plan agent.yaml --local-root . --store store --home home"), 0);
    assert_eq!(desk.code("store prune --store store"), 1);

    let mounts =
        &desk.json(&format!("{PREPARE} --home ./home/ --store-path /opt/x"))["sandbox"]["mounts"];
    assert_eq!(mounts[0]["to"], "/opt/x");
    let mount = Path::new(mounts[0]["from"].as_str().unwrap());
    let link = desk.0.path().join("home/.agents/skills/a").read_link().unwrap();
    assert!(mount.join(link.strip_prefix("/opt/x").unwrap()).join("SKILL.md").exists());
    assert_eq!(desk.json("store prune --store store")["store"], json!({ "deleted": 0, "kept": 1 }));

    let holder = desk.0.path().canonicalize().unwrap().join("home");
    assert_eq!(desk.json("store list --store store")["leases"][0]["holder"], json!(holder));
    assert_eq!(desk.code("store release another --store store"), 1);
    assert_eq!(desk.code(&format!("{PREPARE} --home store/../home --store-path /opt/x")), 0);
    std::fs::remove_dir_all(holder).unwrap();
    assert_eq!(desk.json("store release home/ --store store")["released"], 1);
    assert_eq!(desk.json("store prune --store store --keep-hours 1")["store"]["kept"], 1);
    assert_eq!(desk.json("store prune --store store")["store"]["deleted"], 1);
    assert!(!mount.exists());
}

#[test]
fn any_user_can_read_a_mount_whatever_the_umask_and_none_can_list_the_store() {
    let desk = desk();
    let line = format!("--json {PREPARE} --tar home.tar");
    let output = desk.command_after("umask 077", &line).output().unwrap();
    let printed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mount = Path::new(printed["sandbox"]["mounts"][0]["from"].as_str().unwrap());
    let file = mount.join(testkit::snapshot(mount).into_keys().next().unwrap());
    let modes =
        file.ancestors().take(6).map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(Vec::from_iter(modes), [0o644, 0o755, 0o755, 0o755, 0o711, 0o711]);
}

#[test]
fn a_tar_without_a_path_needs_a_name_for_its_lease() {
    let desk = desk();
    assert!(desk.text(&format!("{PREPARE} --tar -")).contains("add `--lease NAME`"));
    assert_eq!(desk.code(&format!("{PREPARE} --tar - --lease pod-7")), 0);
    assert!(desk.text("store list --store store").starts_with("pod-7  "));
}

#[test]
fn run_refuses_to_show_the_sandbox_all_of_the_store() {
    let desk = desk();
    let text = desk.text("run agent.yaml --local-root . --store work/store --workdir work -- true");
    assert!(text.contains("would see all of the store"), "{text}");
}
