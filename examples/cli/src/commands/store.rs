//! `astrabox store`: the leases on a store of linked homes, and pruning it.

use std::path::Path;
use std::time::Duration;

use astrabox::links::Lease;
use astrabox::{Code, Diagnostic};

use crate::arguments::{StoreAction, open_store};
use crate::error::{error, system_error};
use crate::output::Output;

pub(super) fn run(action: &StoreAction, output: &mut Output) -> Result<(), Diagnostic> {
    let (StoreAction::List { store: directory }
    | StoreAction::Release { store: directory, .. }
    | StoreAction::Prune { store: directory, .. }) = action;
    let unusable = |cause| system_error(format!("use the store {}", directory.display()), cause);
    // A mistyped path mustn't look like an empty store.
    directory.read_dir().map_err(unusable)?;
    let store = open_store(directory)?;
    match action {
        StoreAction::List { .. } => {
            let leases = store.leases().map_err(unusable)?;
            if leases.is_empty() {
                output.line("There are no leases.");
            }
            for lease in &leases {
                output.line(describe(lease));
            }
            output.field("leases", leases);
        }
        StoreAction::Release { holder, .. } => {
            let mut released = store.release(holder).map_err(unusable)?;
            if released == 0 {
                released = store.release(&holder_of(holder.as_ref())).map_err(unusable)?;
            }
            if released == 0 {
                let message = format!("`{holder}` holds no lease");
                return Err(error(Code::NotFound, message, "see `astrabox store list`"));
            }
            output.line(format!("Leases ended: {released}"));
            output.field("released", released);
        }
        StoreAction::Prune { keep_hours, .. } => {
            let unused_for = Duration::from_hours((*keep_hours).into());
            let pruned = store.prune(unused_for).map_err(unusable)?;
            output.line(format!("Mounts deleted: {}, kept: {}", pruned.deleted, pruned.kept));
            output.field("store", pruned);
        }
    }
    Ok(())
}

/// The holder of the leases of a home or a tar: its real path, however it is spelled and whether or
/// not it exists.
pub(super) fn holder_of(path: &Path) -> String {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |above: &Path| {
        let mut real = above.canonicalize().ok()?;
        real.extend(whole.components().skip(above.components().count()));
        Some(real)
    };
    let real = whole.ancestors().find_map(resolve);
    real.as_ref().unwrap_or(&whole).to_string_lossy().into_owned()
}

fn describe(lease: &Lease) -> String {
    let age = indicatif::HumanDuration(lease.taken_at.elapsed().unwrap_or_default());
    format!("{}  {}  taken {age} ago", lease.holder, lease.mount.display())
}
