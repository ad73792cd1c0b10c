//! What becomes of the audit events and of warnings: a line of JSON each, and Prometheus metrics.

use std::fmt::Debug;
use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::UNIX_EPOCH;

use astrabox::Audit;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use serde_json::{Map, Value, json};
use tracing::Subscriber;
use tracing::field::Field;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// Lines that wait to be written. An audit must not block, so further ones are only counted.
const WAITING_LINES: usize = 10_000;

/// No label is a tenant's or an author's choice, so there are few series, and they show no names.
type Labels = [(&'static str, String); 2];

pub(crate) struct Events {
    registry: Registry,
    counts: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    lost_lines: Counter,
    lines: SyncSender<Value>,
}

impl Events {
    /// Starts the thread that writes the lines to the standard error.
    pub(crate) fn start() -> Arc<Self> {
        let (lines, to_write) = sync_channel::<Value>(WAITING_LINES);
        std::thread::spawn(move || {
            to_write
                .into_iter()
                .try_for_each(|line| std::io::stderr().write_all(format!("{line}\n").as_bytes()))
        });
        let mut events = Self {
            registry: Registry::with_prefix("astrabox"),
            counts: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 9))
            }),
            lost_lines: Counter::default(),
            lines,
        };
        let Self { registry, counts, durations, lost_lines, .. } = &mut events;
        registry.register("events", "Audit events", counts.clone());
        registry.register_with_unit(
            "duration",
            "How long they took",
            Unit::Seconds,
            durations.clone(),
        );
        registry.register("lost_lines", "Events that couldn't be logged", lost_lines.clone());
        Arc::new(events)
    }

    pub(crate) fn audit(self: &Arc<Self>) -> Audit {
        let events = self.clone();
        Audit::new(move |event| events.receive(json!(event)))
    }

    /// Has what is logged as a warning from now on, such as a failure of the shared store, count as
    /// an event too.
    pub(crate) fn take_warnings(self: &Arc<Self>) {
        tracing_subscriber::registry()
            .with(Warnings(self.clone()).with_filter(LevelFilter::WARN))
            .init();
    }

    /// The metrics, in the OpenMetrics format.
    pub(crate) fn metrics(&self) -> String {
        let mut text = String::new();
        // Writing to a `String` can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    fn receive(&self, line: Value) {
        let labels = [
            ("event", line["event"].as_str().unwrap_or_default().to_owned()),
            ("result", result_of(&line)),
        ];
        self.counts.get_or_create(&labels).inc_by(line["count"].as_u64().unwrap_or(1));
        if let Some(seconds) = line["elapsed"].as_f64() {
            self.durations.get_or_create(&labels).observe(seconds);
        }
        if self.lines.try_send(line).is_err() {
            self.lost_lines.inc();
        }
    }
}

struct Warnings(Arc<Events>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, warning: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = Map::new();
        warning.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name().to_owned(), format!("{value:?}").into());
        });
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let module = warning.metadata().target().rsplit("::").next();
        self.0.receive(
            json!({ "time": time, "event": "warning", "module": module, "fields": fields }),
        );
    }
}

/// One word for how an event ended: its error's code, or else what its kind has to say.
fn result_of(event: &Value) -> String {
    let named = ["error", "outcome", "decision", "from", "change", "module"]
        .into_iter()
        .find_map(|key| event[key].as_str());
    let by_warmth = event["warm"].as_bool().map(|warm| if warm { "warm" } else { "cold" });
    named.or(by_warmth).unwrap_or("ok").to_owned()
}
