//! An excerpt of a large config says what the whole file says.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| astrabox_core::internal::fuzz_excerpt(text));
