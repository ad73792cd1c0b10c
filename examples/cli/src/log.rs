//! What the command tells of its work on the standard error, if it is asked to.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

/// For `--verbose`: every event, and each stage and fetch with the time that it took.
pub(crate) fn show_everything() {
    let format =
        tracing_subscriber::fmt::layer().with_timer(uptime()).with_span_events(FmtSpan::CLOSE);
    let ours = Targets::new().with_target("astrabox", LevelFilter::DEBUG);
    tracing_subscriber::registry()
        .with(format.with_target(false).with_writer(std::io::stderr))
        .with(ours)
        .init();
}

/// For `--log`: the proxy's decisions and the gateway's calls from now on.
pub(crate) fn show_events() {
    let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let ours = Targets::new().with_target("astrabox", LevelFilter::INFO);
    // With `--verbose` they are shown already.
    let _ = tracing_subscriber::registry().with(format).with(ours).try_init();
}
