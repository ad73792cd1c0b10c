//! What the fuzz targets check of the gateway.

use bytes::Bytes;
use serde_json::Value;

use super::answers::Answers;
use super::filter::Filter;
use super::message;
use crate::upstream::{Budget, MessageLimit, Splitter};

/// Checks that no call of the tool `wipe` gets through, and filters the bytes as each kind of
/// answer.
pub fn fuzz_filter(bytes: &[u8]) {
    let mut tools = astrabox_core::agent::ToolFilter::default();
    tools.exclude.insert("wipe".to_owned());
    let filter = Filter::new(&tools).unwrap();
    filter.response(bytes);
    filter.event(bytes);

    let Ok(messages) = message::parse(bytes) else { return };
    if messages.iter().all(|message| filter.permits(message)) {
        let value: Value = serde_json::from_slice(bytes).unwrap_or_default();
        for message in value.as_array().into_iter().flatten().chain([&value]) {
            assert!(message["method"] != "tools/call" || message["params"]["name"] != "wipe");
        }
    }
}

/// Checks that an answer is read alike in pieces of this size and whole, and that cutting it into
/// events loses nothing.
pub fn fuzz_answer(bytes: &[u8], piece_size: usize) {
    for is_event_stream in [false, true] {
        let said = |size| {
            let mut answers = Answers::new(["1".to_owned()], is_event_stream);
            bytes.chunks(size).for_each(|piece| answers.watch(piece));
            answers.said_to("1")
        };
        assert_eq!(said(piece_size), said(usize::MAX));
    }

    let mut splitter = Splitter::new(MessageLimit { bytes: 1 << 20, budget: Budget::new(1 << 22) });
    let mut passed = Vec::new();
    for mut piece in bytes.chunks(piece_size).map(Bytes::copy_from_slice) {
        while let Some(event) = splitter.next_event(&mut piece).unwrap() {
            passed.extend_from_slice(event.as_ref());
        }
    }
    passed.extend_from_slice(splitter.end_event().as_ref());
    assert_eq!(passed, bytes);
}
