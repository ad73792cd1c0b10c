//! Reports the proxy's decisions, so that a sandbox can't flood whoever listens.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use astrabox_core::audit::{Activity, Decision};
use astrabox_core::internal::Recorder;
use astrabox_core::net::Endpoint;
use parking_lot::Mutex;

/// How long repeats of a decision are counted before they are reported.
const WINDOW: Duration = Duration::from_secs(10);
/// How many different decisions of one sandbox are reported in one window.
const DIFFERENT_DECISIONS: usize = 100;

/// Reports one sandbox's decisions.
pub(super) struct Reporter {
    sandbox: String,
    recorder: Recorder,
    /// The decisions of this window, each with its repeats that are yet to be reported.
    window: Mutex<HashMap<(Option<Endpoint>, Decision), u64>>,
}

impl Reporter {
    pub(super) fn new(sandbox: String, recorder: Recorder) -> Arc<Self> {
        Arc::new(Self { sandbox, recorder, window: Mutex::default() })
    }

    pub(super) fn sandbox(&self) -> &str {
        &self.sandbox
    }

    pub(super) fn report(self: &Arc<Self>, endpoint: Option<&Endpoint>, decision: Decision) {
        if !self.recorder.is_heard() {
            return;
        }
        let key = (endpoint.cloned(), decision);
        let mut window = self.window.lock();
        if let Some(repeats) = window.get_mut(&key) {
            *repeats += 1;
            return;
        }
        if window.len() >= DIFFERENT_DECISIONS {
            *window.entry((None, Decision::Omitted)).or_default() += 1;
            return;
        }
        if window.is_empty() {
            let reporter = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(WINDOW).await;
                if let Some(reporter) = reporter.upgrade() {
                    reporter.end_window();
                }
            });
        }
        window.insert(key.clone(), 0);
        drop(window);
        self.emit(key, 1);
    }

    fn end_window(&self) {
        let window = std::mem::take(&mut *self.window.lock());
        for (key, repeats) in window {
            if repeats > 0 {
                self.emit(key, repeats);
            }
        }
    }

    fn emit(&self, (endpoint, decision): (Option<Endpoint>, Decision), count: u64) {
        self.recorder.record(|| Activity::Egress { endpoint, decision, count });
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.end_window();
    }
}

#[cfg(test)]
mod tests {
    use astrabox_core::audit::Audit;

    use super::*;

    /// The events of tunnels to these ports, by the time their sandbox is gone.
    fn events_of(ports: impl Iterator<Item = u16>) -> Vec<String> {
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let audit = Audit::new(move |event| sink.lock().push(event.to_string()));
        let reporter = Reporter::new("s".to_owned(), Recorder::new(&audit, "", None));
        for port in ports {
            let endpoint = Endpoint { host: "a.test".parse().unwrap(), port };
            reporter.report(Some(&endpoint), Decision::Tunnelled);
        }
        drop(reporter);
        std::mem::take(&mut events.lock())
    }

    #[tokio::test]
    async fn repeats_are_counted_and_reported_once() {
        let events = events_of(std::iter::repeat_n(443, 200));
        assert_eq!(events, ["tunnelled a.test:443", "tunnelled a.test:443 (199 times)"]);
    }

    #[tokio::test]
    async fn a_flood_of_different_decisions_is_counted() {
        let events = events_of(1..=1000);
        assert_eq!(events[DIFFERENT_DECISIONS..], ["other decisions (900 times)"]);
    }
}
