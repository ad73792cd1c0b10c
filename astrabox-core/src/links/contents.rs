//! What one Agent's mount holds, and the names that follow from that.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{LinkStore, Mount};
use crate::diagnostic::{Code, Diagnostic, Pointer};
use crate::files::{Digest, FileTree, RelPath};

/// The Skills and plugins of one plan, as they stand in a store.
#[derive(Clone, Debug)]
pub(crate) struct MountContents {
    pub store: LinkStore,
    /// Stands for the caller. Two callers share no file, so neither can tell what the other has.
    pub(super) caller: String,
    /// The name of the mount's directory.
    pub(super) name: String,
    /// Each tree by its path in the mount.
    pub(super) trees: BTreeMap<RelPath, FileTree>,
    /// The target of each link, by its path in the home.
    targets: BTreeMap<RelPath, String>,
    /// When the directory that was last found whole was made. One that is made again differs.
    pub(super) found_whole: Arc<Mutex<Option<SystemTime>>>,
}

impl MountContents {
    /// The mount for a home that would otherwise hold these trees at these paths.
    pub(crate) fn new(store: &LinkStore, caller: &str, in_home: &[(&RelPath, &FileTree)]) -> Self {
        let mut trees = BTreeMap::new();
        let mut targets = BTreeMap::new();
        let mut digests = BTreeMap::new();
        for &(path, tree) in in_home {
            let digest = tree.digest();
            // A link changes only with its own tree. Programs name a Skill by its real directory.
            let in_mount = RelPath::trusted(format!("{digest:.16}/{}", path.name()));
            targets.insert(path.clone(), format!("{}/{in_mount}", store.mount_point));
            digests.insert(in_mount.clone(), digest);
            trees.insert(in_mount, tree.clone());
        }
        let parts =
            digests.iter().flat_map(|(path, digest)| [path.as_str().as_bytes(), digest.as_ref()]);
        let caller = format!("{:.32}", Digest::of_parts(["a store's caller", caller]));
        let name = format!("{caller}-{:.32}", Digest::of_parts(parts));
        Self { store: store.clone(), caller, name, trees, targets, found_whole: Arc::default() }
    }

    /// What the link at this path of a home points to, if that path is linked.
    pub(crate) fn target_of(&self, in_home: &RelPath) -> Option<&str> {
        self.targets.get(in_home).map(String::as_str)
    }

    pub(crate) fn mount(&self) -> Mount {
        Mount { from: self.directory(), to: self.store.mount_point.clone().into() }
    }

    /// Where the store keeps a file of this caller's, if any of their mounts has it.
    pub(crate) fn shared_file(&self, digest: Digest, executable: bool) -> PathBuf {
        let mark = if executable { ".x" } else { "" };
        self.shared_files().join(format!("{digest}{mark}"))
    }

    /// Why the mount couldn't be unpacked.
    pub(crate) fn failure(&self, error: io::Error) -> Diagnostic {
        if error.kind() == ErrorKind::InvalidData {
            return Diagnostic::damaged_content("a Skill or a plugin", &error);
        }
        let store = self.store.directory.display();
        let message = format!("the store in {store} can't be written: {error}");
        let help = "check its permissions and free space, then prepare again";
        Diagnostic::error(Code::HomeUnwritable, &Pointer::ROOT, message, help).with_source(error)
    }

    pub(super) fn shared_files(&self) -> PathBuf {
        self.store.path("files").join(&self.caller)
    }

    pub(super) fn directory(&self) -> PathBuf {
        self.store.path("mounts").join(&self.name)
    }
}
