//! A server's answer is read alike wherever it is cut.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    astrabox_mcp::gateway::fuzz_answer(bytes, 1 + bytes.len() % 7);
}
