//! What is accepted, loads: the real programs and the real proxy are the judges.

mod broker;
mod built_in_tools;
mod gateway;
mod git_hosts;
mod launch;
mod launchers;
mod model;
mod mount;
mod mounts;
mod obstacles;
mod packages;
mod packers;
mod parts;
mod process;
mod programs;
mod proxies;
mod registries;
mod replicas;
mod run;
mod sandbox;
mod upstream;

/// Makes a module for each program, with a test for each of these functions of a program's id.
/// Those after `both ways` also take the [`Form`](sandbox::Form) of the home, and have a test for
/// each.
macro_rules! on_each_program {
    ($($test:ident),* $(,)? $(; both ways: $($twice:ident),+ $(,)?)?) => {
        $crate::on_each_program!(@each [[$($test)*] [$($($twice)+)?]]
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
    (@tests $id:literal [[$($test:ident)*] [$($twice:ident)*]]) => {
        $(#[tokio::test]
        async fn $test() {
            super::$test($id).await;
        })*

        $(mod $twice {
            #[tokio::test]
            async fn copied() {
                super::super::$twice($id, $crate::sandbox::Form::Copied).await;
            }

            #[tokio::test]
            async fn linked() {
                super::super::$twice($id, $crate::sandbox::Form::Linked).await;
            }
        })*
    };
}
use on_each_program;
