//! Decides which of a plan's directories are links into a store.

use std::collections::BTreeSet;

use super::{Plan, Resolved, Target};
use crate::diagnostic::Diagnostic;
use crate::files::RelPath;
use crate::links::MountContents;
use crate::program::{AgentProgram, Entry, Item, Subject};

impl Plan {
    /// Unpacks this plan's mount if need be, and keeps [`prune`] from deleting it until the holder
    /// is [released]. Take one for each sandbox, under a name such as its id. A holder may have
    /// several, and they outlast the process. A plan without a mount takes none. This blocks.
    ///
    /// [`prune`]: crate::links::LinkStore::prune
    /// [released]: crate::links::LinkStore::release
    pub fn lease(&self, holder: &str) -> Result<(), Diagnostic> {
        let Some(linked) = &self.linked else { return Ok(()) };
        linked.lease(holder).map_err(|error| linked.failure(error))
    }

    /// What the link at this path of a home points to, if the plan has one there.
    pub(crate) fn link_at(&self, path: &RelPath) -> Option<&str> {
        self.linked.as_ref()?.target_of(path)
    }

    /// Links each Skill and plugin, if the layout has a store. The small directories that AstraBox
    /// makes up itself, such as adapters, stay in the home.
    pub(super) fn link(
        &mut self,
        program: &dyn AgentProgram,
        resolved: &Resolved,
        target: &Target,
    ) {
        let Some(store) = self.layout.store() else { return };
        // A program may keep a plugin one level down, in a directory for its version.
        let roots = resolved
            .plugins
            .iter()
            .map(|plugin| program.plugin_directory(&plugin.name, &self.layout));
        let of_plugins: BTreeSet<RelPath> = roots.flat_map(|root| [root.parent(), root]).collect();
        let is_content = |item: &Item, path: &RelPath| match item.subject {
            Subject::Skill(_) => true,
            Subject::Plugin(_) => of_plugins.contains(path),
            _ => false,
        };
        let mut trees = Vec::new();
        let mut guarded = Vec::new();
        for item in &self.items {
            for entry in &item.entries {
                if let Entry::Tree(path, files) = entry
                    && is_content(item, path)
                    && files.get("").is_none()
                {
                    trees.push((path, files));
                    guarded.extend(item.has_guard.then_some(path));
                }
            }
        }
        if trees.is_empty() {
            return;
        }
        let linked = MountContents::new(store, &target.caller, &trees);
        self.sandbox.mounts.push(linked.mount());
        // Without the mount, or with an older one, a program would pass over such a plugin and run
        // on unguarded.
        let directories = guarded.into_iter().filter_map(|path| linked.target_of(path));
        let checks =
            directories.map(|directory| ["test", "-d", directory].map(str::to_owned).into());
        self.sandbox.commands.splice(..0, checks);
        self.linked = Some(linked.into());
    }
}
