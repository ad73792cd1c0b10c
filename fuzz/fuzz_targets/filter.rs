//! The gateway's filter lets no excluded call through.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    astrabox_mcp::gateway::fuzz_filter(bytes);
}
