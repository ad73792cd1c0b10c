//! How the AstraBox crates report what they do.

use std::time::SystemTime;

use super::{Activity, Audit, Event};

/// Makes the events of one tenant and sandbox.
#[derive(Clone, Debug, Default)]
pub struct Recorder {
    audit: Audit,
    tenant: String,
    sandbox: Option<String>,
}

impl Recorder {
    /// A recorder whose events go to this audit.
    pub fn new(audit: &Audit, tenant: &str, sandbox: Option<&str>) -> Self {
        Self {
            audit: audit.clone(),
            tenant: tenant.to_owned(),
            sandbox: sandbox.map(str::to_owned),
        }
    }

    /// Whether anyone would get an event.
    pub fn is_heard(&self) -> bool {
        self.audit.0.is_some() || tracing::enabled!(tracing::Level::INFO)
    }

    /// Reports something that has just ended. `activity` is called only if anyone listens.
    pub fn record(&self, activity: impl FnOnce() -> Activity) {
        if !self.is_heard() {
            return;
        }
        let Self { audit, tenant, sandbox } = self;
        let event = Event {
            time: SystemTime::now(),
            tenant: tenant.clone(),
            sandbox: sandbox.clone(),
            activity: activity(),
        };
        tracing::info!(tenant = (!tenant.is_empty()).then_some(tenant), sandbox, "{event}");
        if let Some(receive) = &audit.0 {
            receive(&event);
        }
    }
}
