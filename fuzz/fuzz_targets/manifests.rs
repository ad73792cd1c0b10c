//! A plugin's manifests and parts are converted and planned for each program without a panic.
#![no_main]

use astrabox_core::plan::{Plan, Resolved, Target};
use astrabox_core::program::Registry;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    let mut resolved = Resolved::default();
    resolved.plugins = astrabox_skills::fuzz_manifests(bytes).unwrap();
    let programs = Registry::default();
    for declaration in programs.declarations() {
        Plan::build(programs.get(declaration.id).unwrap(), &resolved, &Target::default());
    }
}
