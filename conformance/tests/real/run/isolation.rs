//! What the sandbox has and hasn't of its caller, and how it behaves as a process.

use std::process::Command;

use serde_json::json;
use testkit::http::{Server, respond};

use super::Caller;
use crate::process::Process;

#[test]
fn an_unlisted_host_and_a_direct_connection_fail() {
    let server = Server::start(|_, reply| respond(reply, 200, &[], "reached"));
    let mut caller = Caller::new("shell");
    caller.options.push("--resolve=unlisted.test=127.0.0.1".to_owned());
    let port = server.port;
    let output = caller.run(&format!(
        "for way in 'https://unlisted.test' 'http://unlisted.test:{port}' \
             '--noproxy * http://127.0.0.1:{port}' '--noproxy * http://unlisted.test:{port}'; do
           set -f; if curl -fsS $way; then exit 1; fi; set +f
         done"
    ));
    assert_eq!(server.take_requests().len(), 0);
    assert!(output.contains("Refused by the proxy:\n  unlisted.test:"), "{output}");
    assert!(output.contains("add `unlisted.test` to the Agent's `hosts`"), "{output}");
}

#[test]
fn none_of_the_callers_variables_or_files_gets_in() {
    let mut caller = Caller::new("shell");
    caller.secret("unused", "api.test");
    let root = caller.root.path().display();
    let script = format!(
        "test ! -e {root} && test ! -e /etc/shadow && test ! -e /proc/self/fd/9 && \
         test \"$PATH\" = \"$1\" && {}",
        super::SEARCH
    );
    let run = caller.command();
    let mut command = Command::new("sh");
    command
        .args(["-c", "exec \"$@\" 9<vault.json", "sh"])
        .arg(run.get_program())
        .args(run.get_args());
    command.args(["--", "sh", "-c", &script, "sh"]).arg(std::env::var_os("PATH").unwrap());
    command
        .current_dir(&caller.root)
        .env("HOME", caller.path("user"))
        .env("CALLERS", super::CANARY);
    let mut process = Process::start(&mut command);
    assert!(process.succeeds(), "{}", process.output());
}

#[test]
fn a_redirected_file_is_only_read_or_only_appended_to() {
    let caller = Caller::new("shell");
    testkit::write(caller.path("input"), "input\n");
    testkit::write(caller.path("log"), "earlier\n");
    let run = caller.command();
    let mut command = Command::new("sh");
    command
        .args(["-c", "exec \"$@\" <input >>log 2>&1", "sh"])
        .arg(run.get_program())
        .args(run.get_args());
    command.args([
        "--",
        "sh",
        "-c",
        "cat; echo changed >/dev/stdin; echo 1 >/dev/stdout; echo 2 >&2",
    ]);
    assert!(
        Process::start(command.current_dir(&caller.root).env("HOME", caller.path("user")))
            .succeeds()
    );
    let read = |name| std::fs::read_to_string(caller.path(name)).unwrap();
    assert_eq!([read("input"), read("log")], ["input\n", "earlier\ninput\n1\n2\n"]);
}

/// The loader of each program that gets the variable complains once.
#[test]
fn the_agents_variables_reach_only_the_inner_command() {
    let mut caller = Caller::new("shell");
    caller.agent["env"] = json!({ "LD_PRELOAD": "/absent.so" });
    let mut process = Process::start(caller.command().args(["--", "true"]));
    assert!(process.succeeds());
    assert_eq!(process.output().matches("/absent.so").count(), 1, "{}", process.output());
}

#[test]
fn a_share_is_read_only_and_the_workdir_and_the_home_are_kept() {
    let mut caller = Caller::new("shell");
    testkit::write(caller.path("tools/real/file"), "shared");
    std::os::unix::fs::symlink("tools/real", caller.path("link")).unwrap();
    for (option, path) in [("share", "link"), ("workdir", "project"), ("home", "home")] {
        caller.option(option, path);
    }
    let link = caller.path("link").display().to_string();
    caller.run(&format!("if touch {link}/new; then exit 1; fi; cp {link}/file .; pwd >~/where"));
    assert_eq!(std::fs::read_to_string(caller.path("project/file")).unwrap(), "shared");
    let place = std::fs::read_to_string(caller.path("home/where")).unwrap();
    assert_eq!(place.trim(), caller.path("project").to_str().unwrap());
}

#[test]
fn temporary_folders_are_removed() {
    let caller = Caller::new("shell");
    std::fs::create_dir(caller.path("tmp")).unwrap();
    let mut command = caller.command();
    command.env("TMPDIR", caller.path("tmp")).args(["--", "sh", "-c", "mkdir -p a/b; chmod 0 a"]);
    assert!(Process::start(&mut command).succeeds());
    assert_eq!(testkit::snapshot(caller.path("tmp")), Default::default());
}

#[test]
fn the_exit_code_is_the_commands() {
    let caller = Caller::new("shell");
    for (script, code) in [("exit 7", 7), ("kill -s KILL $$", 137)] {
        assert_eq!(caller.start(script).exit_code(), Some(code), "{script}");
    }
    let mut missing = Process::start(caller.command().args(["--", "claude"]));
    assert_eq!(missing.exit_code(), Some(127));
    assert!(missing.output().contains(".bin/claude, a link to "), "{}", missing.output());
}

#[test]
fn a_signal_reaches_the_command_which_may_finish_its_work() {
    let caller = Caller::new("shell");
    for signal in ["TERM", "INT", "HUP"] {
        let mut process = caller
            .start(&format!("trap 'exit 42' {signal}; echo ready; while :; do sleep 1 || :; done"));
        process.wait_for("ready");
        process.signal(signal);
        assert_eq!(process.exit_code(), Some(42), "{signal}: {}", process.output());
    }
}

/// Runs a command on a terminal of 40 rows, and for each pair of a JSON list waits for the first
/// text and types the second. Prints the screen, and whether the terminal's settings came back.
const TYPIST: &str = r#"
import fcntl, json, os, pty, re, signal, struct, sys, termios
signal.alarm(120)
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    os.execv(sys.argv[2], sys.argv[2:])
before = termios.tcgetattr(terminal)
for expected, keys in json.loads(sys.argv[1]):
    screen = b""
    while not re.search(expected.encode(), re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]", b" ", screen)):
        piece = os.read(terminal, 4096)
        os.write(1, piece)
        screen += piece
    os.write(terminal, keys.encode())
code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print("restored" if termios.tcgetattr(terminal) == before else "left raw")
sys.exit(code)
"#;

fn on_a_terminal(caller: &Caller, dialogue: &serde_json::Value) -> Process {
    let run = caller.command();
    let mut command = Command::new(std::env::var("ASTRABOX_TOOLS").unwrap() + "/hermes/bin/python");
    command.args(["-c", TYPIST, &dialogue.to_string()]).arg(run.get_program()).args(run.get_args());
    Process::start(
        command.current_dir(&caller.root).env("HOME", caller.path("user")).env("TERM", "xterm"),
    )
}

#[test]
fn on_a_terminal_the_default_program_has_one_of_its_own() {
    let dialogue = json!([
        [r"\$ ", "stty size </dev/tty\n"],
        ["40 120", "sh -c 'echo sleep$((1+1)); exec sleep 600'\n"],
        ["sleep2", "\u{3}"],
        [r"\$ ", "exit 4\n"],
    ]);
    let caller = Caller::new("shell");
    let mut process = on_a_terminal(&caller, &dialogue);
    assert_eq!(process.exit_code(), Some(4), "{}", process.output());
    assert!(process.output().ends_with("restored\n"), "{}", process.output());
}

#[test]
fn claude_code_on_a_terminal_asks_nothing_before_its_prompt() {
    let mut caller = Caller::new("claude-code");
    caller.share_tools();
    caller.secret("anthropic", "model.test");
    caller.profile["networking"]["allowed_hosts"] = json!(["model.test"]);
    caller.agent["env"] = json!({ "ANTHROPIC_API_KEY": "{{secret:anthropic}}" });
    let dialogue = json!([["shortcuts|cycle", "\u{3}"], ["again", "\u{3}"]]);
    let mut process = on_a_terminal(&caller, &dialogue);
    assert!(process.succeeds(), "{}", process.output());
}

#[test]
fn a_linked_home_reads_its_own_part_of_the_store_and_can_change_none() {
    let mut caller = Caller::new("shell");
    caller.option("store", "store");
    let skill = |name| json!([{ "name": name, "description": "Use it.", "instructions": "Hi." }]);
    caller.agent["skills"] = skill("another");
    caller.run("true");
    caller.agent["skills"] = skill("zebra");
    let output = caller.run(
        "cd ~/.agents/skills; test -L zebra; cat zebra/SKILL.md; find /mnt
         if touch zebra/new || echo >>zebra/SKILL.md || rm zebra/SKILL.md; then exit 1; fi",
    );
    assert!(output.contains("Use it.") && !output.contains("another"), "{output}");
    let store = astrabox::LinkStore::new(caller.path("store")).unwrap();
    assert_eq!(store.prune(std::time::Duration::ZERO).unwrap().deleted, 2);
}
