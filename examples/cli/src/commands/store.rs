//! `astrabox store`: the leases on a store of linked homes, and pruning it.

use std::io;
use std::path::Path;
use std::time::Duration;

use astrabox::links::Lease;
use astrabox::{Code, Diagnostic, LinkStore};

use crate::arguments::{StoreAction, open_store};
use crate::error::{error, system_error};
use crate::output::Output;

pub(super) fn run(action: &StoreAction, output: &mut Output) -> Result<(), Diagnostic> {
    match action {
        StoreAction::List { store } => {
            let leases = existing(store)?.leases().map_err(unusable)?;
            if leases.is_empty() {
                output.line("There are no leases.");
            }
            for lease in &leases {
                output.line(describe(lease));
            }
            output.field("leases", leases);
        }
        StoreAction::Release { holder, store } => {
            let released = existing(store)?.release(holder).map_err(unusable)?;
            if released == 0 {
                let message = format!("`{holder}` holds no lease");
                return Err(error(Code::NotFound, message, "see `astrabox store list`"));
            }
            output.line(format!("Leases ended: {released}"));
            output.field("released", released);
        }
        StoreAction::Prune { store, keep_hours } => {
            let unused_for = Duration::from_hours((*keep_hours).into());
            let pruned = existing(store)?.prune(unused_for).map_err(unusable)?;
            output.line(format!("Mounts deleted: {}, kept: {}", pruned.deleted, pruned.kept));
            output.field("store", pruned);
        }
    }
    Ok(())
}

/// A mistyped path mustn't look like an empty store.
fn existing(directory: &Path) -> Result<LinkStore, Diagnostic> {
    directory.read_dir().map_err(unusable)?;
    open_store(directory)
}

fn unusable(cause: io::Error) -> Diagnostic {
    system_error("use the store", cause)
}

fn describe(lease: &Lease) -> String {
    let age = indicatif::HumanDuration(lease.taken_at.elapsed().unwrap_or_default());
    format!("{}  {}  taken {age} ago", lease.holder, lease.mount.display())
}
