//! What the proxy didn't let through, for a summary once the command has ended.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use astrabox::audit::{Activity, Decision, Event};

use crate::output::Output;

/// How many hosts of each kind are listed.
const LISTED: usize = 50;

#[derive(Clone, Default)]
pub(super) struct Refusals(Arc<Mutex<Lists>>);

/// Each host with the first thing that is to be said of it.
#[derive(Default)]
struct Lists {
    refused: BTreeMap<String, String>,
    failed: BTreeMap<String, String>,
    withheld: BTreeMap<String, String>,
    is_incomplete: bool,
}

impl Refusals {
    pub(super) fn record(&self, event: &Event) {
        let Activity::Egress { endpoint, decision, .. } = &event.activity else { return };
        let lists = &mut *self.lock();
        let (list, remark) = match decision {
            Decision::Refused { reason, .. } => (&mut lists.refused, reason.clone()),
            Decision::Failed { reason, .. } => (&mut lists.failed, reason.clone()),
            Decision::Forwarded { withheld, .. } if !withheld.is_empty() => {
                let remark = format!("the rule of `{}` doesn't allow the request", withheld[0]);
                (&mut lists.withheld, remark)
            }
            Decision::Omitted => {
                lists.is_incomplete = true;
                return;
            }
            _ => return,
        };
        let Some(endpoint) = endpoint else { return };
        if list.len() < LISTED {
            list.entry(endpoint.to_string()).or_insert(remark);
        } else {
            lists.is_incomplete = true;
        }
    }

    pub(super) fn report(&self, output: &mut Output) {
        let lists = self.lock();
        for (key, title, list) in [
            ("refused", "Refused by the proxy", &lists.refused),
            ("failed", "Allowed, but not reached", &lists.failed),
            ("withheld", "Sent a placeholder, and not its secret", &lists.withheld),
        ] {
            output.section(title, list.iter().map(|(host, remark)| format!("{host}  {remark}")));
            output.field(key, list);
        }
        if lists.is_incomplete {
            output.line("The proxy made too many different decisions to list them all.");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Lists> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
