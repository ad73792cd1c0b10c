//! A git server's replies, packs and trees.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    astrabox_skills::fuzz_reply(bytes);
}
