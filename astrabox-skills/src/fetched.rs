//! What fetching one source gave.

use std::sync::Arc;

use astrabox_core::audit::FetchedFrom;
use astrabox_core::files::{FileTree, RelPath};
use astrabox_core::internal::{SourceRequest, Storage};
use astrabox_core::net::{Pin, Revision};
use astrabox_egress::Hop;

use crate::budget::Budget;
use crate::cache::Bundle;
use crate::lock::Locked;
use crate::marketplace::ListedPlugin;
use crate::used_credential::UsedCredential;

/// The files of one source, for [`read_skills`](crate::skill::read_skills) or
/// [`read_plugins`](crate::plugin::read_plugins).
#[derive(Clone, Debug)]
pub struct Fetched {
    pub(crate) request: SourceRequest,
    /// By their paths in the repository.
    pub(crate) files: FileTree,
    /// Each Skill's or plugin's directory, or the Markdown file or folder.
    pub(crate) roots: Vec<RelPath>,
    /// The files that hold invisible characters, each with the first such line.
    pub(crate) hidden: Vec<(RelPath, usize)>,
    /// What couldn't be taken, each with the reason.
    pub(crate) skipped: Vec<(RelPath, String)>,
    /// The plugins to read from it, once its marketplace is consulted.
    pub(crate) plugins: Vec<ListedPlugin>,
    /// `None` for a local directory that is read as it is.
    pub(crate) locked: Option<Locked>,
    pub(crate) hops: Vec<Hop>,
    pub(crate) from: FetchedFrom,
    pub(crate) credential: Option<UsedCredential>,
    /// Shared by all the sources that were fetched with it.
    pub(crate) budget: Arc<Budget>,
}

impl Fetched {
    pub(crate) fn new(
        request: &SourceRequest,
        bundle: &Bundle,
        storage: &Arc<dyn Storage>,
        locked: Option<Locked>,
        from: FetchedFrom,
        budget: &Arc<Budget>,
    ) -> Self {
        Self {
            request: request.clone(),
            files: bundle.files(storage),
            roots: bundle.index.roots.clone(),
            hidden: bundle.index.hidden(),
            skipped: bundle.index.skipped.clone(),
            plugins: Vec::new(),
            locked,
            hops: bundle.index.route.hops.clone(),
            from,
            credential: None,
            budget: budget.clone(),
        }
    }

    /// What was asked for.
    pub fn request(&self) -> &SourceRequest {
        &self.request
    }

    /// Where the source stood. `None` for a local directory that is read as it is.
    pub fn pin(&self) -> Option<&Pin> {
        self.locked.as_ref().map(|locked| &locked.pin)
    }

    /// The connections that brought it, redirects included, whenever that was.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    /// The git credential that it was read with.
    pub fn credential(&self) -> Option<&UsedCredential> {
        self.credential.as_ref()
    }

    /// The path that the source names, once a browser's address is resolved.
    pub(crate) fn path(&self) -> &RelPath {
        match (&self.request.source.revision, &self.locked) {
            (Revision::Browsed(_), Some(locked)) => &locked.path,
            _ => &self.request.source.path,
        }
    }

    /// The name that a Skill or a plugin at this root has by its place.
    pub(crate) fn folder(&self, root: &RelPath) -> String {
        if root.is_root() { self.request.source.repository.name() } else { root.name().to_owned() }
    }
}
