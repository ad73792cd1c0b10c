//! What is accepted, loads: the real programs and the real proxy are the judges.

mod broker;
mod built_in_tools;
mod gateway;
mod git_hosts;
mod launch;
mod model;
mod mounts;
mod obstacles;
mod packages;
mod packers;
mod parts;
mod process;
mod programs;
mod proxies;
mod replicas;
mod run;
mod sandbox;
mod upstream;

/// Makes a module for each program, with a test for each of these functions of a program's id.
macro_rules! on_each_program {
    ($($test:ident),+ $(,)?) => {
        $crate::on_each_program!(@each [$($test)+]
            claude_code "claude-code"
            codex "codex"
            copilot_cli "copilot-cli"
            deepseek_harness "deepseek-harness"
            gemini_cli "gemini-cli"
            hermes "hermes"
            opencode_1 "opencode"
            opencode_2 "opencode-2"
            pi "pi"
        );
    };
    (@each $tests:tt $($module:ident $id:literal)+) => {
        $(mod $module {
            $crate::on_each_program!(@tests $id $tests);
        })+

        #[allow(dead_code, reason = "one module checks that the list is whole")]
        const PROGRAMS: &[&str] = &[$($id),+];
    };
    (@tests $id:literal [$($test:ident)+]) => {
        $(#[tokio::test]
        async fn $test() {
            super::$test($id).await;
        })+
    };
}
use on_each_program;
