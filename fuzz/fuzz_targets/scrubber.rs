//! A scrubber that has come to skip most of a text finds what a new one finds.
#![no_main]

use std::sync::LazyLock;

use astrabox_core::secret::Scrubber;

const VALUE: &str = "K+y/\"é &%25-q7Rk2mXw";

static UNUSED: LazyLock<Scrubber> = LazyLock::new(|| {
    let mut scrubber = Scrubber::default();
    scrubber.add(&VALUE.into(), "HIDDEN");
    scrubber
});

static MUCH_USED: LazyLock<Scrubber> = LazyLock::new(|| {
    let scrubber = UNUSED.clone();
    scrubber.scrub(&vec![0; 1 << 20]);
    scrubber
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    let clean = MUCH_USED.scrub(bytes);
    assert!(!String::from_utf8_lossy(&clean).contains(VALUE));
    assert_eq!(UNUSED.clone().scrub(bytes), clean);
}
