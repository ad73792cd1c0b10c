//! Which of the caller's directories the sandbox sees, and which it never may.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use astrabox::program::Layout;
use astrabox::{Diagnostic, LinkStore};
use tempfile::TempDir;

use super::bubblewrap::{OWN_DIRECTORY, SYSTEM_PATHS};
use crate::arguments::Run;
use crate::error::{invalid_request, system_error, unusable_home};
use crate::{ca_directory, files, user};

/// Where the sandbox sees its home, unless `--home-path` says otherwise.
const HOME: &str = "/home/agent";
/// Where it sees a temporary working directory.
const WORKDIR: &str = "/work";

/// What every sandbox has beside the system's files.
const KERNEL_AND_OWN_PATHS: [&str; 3] = ["/proc", "/dev", OWN_DIRECTORY];

/// A directory of the caller's, and where the sandbox sees it.
pub(super) struct Mount {
    pub outside: PathBuf,
    pub inside: PathBuf,
}

pub(super) struct Mounts {
    pub home: Mount,
    pub workdir: Mount,
    /// Read-only. Each is mounted at its real path; `inside` is the path that was given.
    pub shared: Vec<Mount>,
    /// The store of a linked home, of which the sandbox sees only its plan's mounts.
    pub store: Option<LinkStore>,
    /// Holds the temporary folders, and the files that `run` itself gives the sandbox.
    scratch: TempDir,
}

/// A file or a directory that no sandbox may see.
struct Guarded {
    what: &'static str,
    path: PathBuf,
}

impl Mounts {
    /// Makes the folders that are missing, and refuses any mount that would show too much.
    pub(super) fn new(options: &Run) -> Result<Self, Diagnostic> {
        let no_scratch = |error| system_error("make a temporary folder", error);
        let private = Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new()
            .prefix("astrabox-run-")
            .permissions(private)
            .tempdir()
            .map_err(no_scratch)?;
        let guarded = guarded_paths(options)?;
        for path in SYSTEM_PATHS.iter().map(Path::new) {
            check_mount(path, &guarded)?;
        }

        check_no_link_can_be_moved(options)?;

        let home = options.home.clone().unwrap_or_else(|| scratch.path().join("home"));
        let home = Mount {
            outside: create_folder(&home).map_err(|error| unusable_home(&home, error))?,
            inside: options.fetch.home_path.as_deref().unwrap_or(HOME).into(),
        };
        let workdir = match &options.workdir {
            Some(path) => {
                std::fs::create_dir_all(path).map_err(|error| cannot_mount(path, error))?;
                let real = real_path(path)?;
                Mount { outside: real.clone(), inside: real }
            }
            None => {
                let outside = create_folder(&scratch.path().join("work")).map_err(no_scratch)?;
                Mount { outside, inside: WORKDIR.into() }
            }
        };
        let mut shared = Vec::new();
        for path in &options.share {
            let outside = real_path(path)?;
            shared.push(Mount {
                inside: std::path::absolute(path).unwrap_or_else(|_| outside.clone()),
                outside,
            });
        }
        let mounts = Self { home, workdir, shared, store: options.store.open()?, scratch };
        for Mount { outside, .. } in mounts.shared.iter().chain([&mounts.home, &mounts.workdir]) {
            check_mount(outside, &guarded)?;
            check_holds_no_system(outside)?;
        }
        mounts.check_home_is_free()?;
        mounts.check_store_is_free()?;
        Ok(mounts)
    }

    pub(super) fn layout(&self) -> Layout {
        let mut layout = Layout::default().home_path(self.home.inside.to_string_lossy());
        if let Some(store) = &self.store {
            layout = layout.linked_to(store.clone());
        }
        layout.trusted_project(self.workdir.inside.to_string_lossy())
    }

    /// A folder that only the caller can read, and that the sandbox doesn't see.
    pub(super) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Whether a sandbox with these mounts could have written this file.
    pub(super) fn is_writable(&self, path: &Path) -> bool {
        [&self.home, &self.workdir].iter().any(|mount| files::holds(&mount.outside, path))
    }

    /// The holder of this run's lease on the store.
    pub(super) fn lease_holder(&self) -> String {
        self.scratch().to_string_lossy().into_owned()
    }

    fn check_store_is_free(&self) -> Result<(), Diagnostic> {
        let Some(store) = &self.store else { return Ok(()) };
        let inside = Path::new(store.mount_point());
        let system = SYSTEM_PATHS.iter().chain(&KERNEL_AND_OWN_PATHS).map(Path::new);
        let shared = self.shared.iter().flat_map(|mount| [&*mount.outside, &*mount.inside]);
        let mut others = system.chain(shared).chain([&*self.workdir.inside]);
        let Some(other) = others.find(|other| overlap(inside, other)) else { return Ok(()) };
        let message = format!(
            "the store can't be mounted at {}, beside {}",
            inside.display(),
            other.display()
        );
        Err(invalid_request(message, "move it with `--store-path`"))
    }

    fn check_home_is_free(&self) -> Result<(), Diagnostic> {
        let home = &self.home.inside;
        let mut system = SYSTEM_PATHS.iter().chain(&KERNEL_AND_OWN_PATHS);
        if system.any(|path| overlap(home, Path::new(path))) {
            let message = format!(
                "the sandbox's home can't be at {}, among the system's files",
                home.display()
            );
            return Err(invalid_request(message, "give a `--home-path` such as `/home/agent`"));
        }
        let shared = self.shared.iter().map(|mount| &mount.outside);
        let mut others = shared.chain([&self.workdir.inside]);
        match others.find(|other| home.starts_with(other)) {
            Some(other) if *home != self.home.outside => {
                let message = format!(
                    "{} would cover the sandbox's home, {}",
                    other.display(),
                    home.display()
                );
                Err(invalid_request(message, "move the home with `--home-path`"))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        if let Some(store) = &self.store {
            // A lease that stays costs only space.
            let _ = store.release(&self.lease_holder());
        }
        // Go, for one, leaves folders that their owner can't delete from.
        if std::fs::remove_dir_all(self.scratch()).is_err() {
            // The folder's own `Drop` then tries again.
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.scratch()).output();
        }
    }
}

/// Whether one path is the other, or lies in it.
pub(super) fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

fn guarded_paths(options: &Run) -> Result<Vec<Guarded>, Diagnostic> {
    let mut guarded = vec![
        Guarded { what: "your tokens", path: user::tokens_file()? },
        Guarded { what: "the cache", path: options.fetch.cache.path()? },
    ];
    if let Some(vault) = &options.fetch.agent.vault {
        guarded.push(Guarded { what: "the vault", path: vault.clone() });
    }
    if let Some(store) = &options.store.store {
        guarded.push(Guarded { what: "all of the store", path: store.clone() });
    }
    if let Some(directory) = &options.ca_dir {
        guarded.push(Guarded { what: "the CA's key", path: directory.join(ca_directory::KEY) });
    }
    Ok(guarded)
}

fn check_mount(mount: &Path, guarded: &[Guarded]) -> Result<(), Diagnostic> {
    for Guarded { what, path } in guarded {
        if files::holds(mount, path) || files::holds(path, mount) {
            let message = format!(
                "the sandbox would see {what}, {}, through {}",
                path.display(),
                mount.display()
            );
            return Err(invalid_request(
                message,
                "keep the two apart: move one, or mount a smaller folder",
            ));
        }
    }
    Ok(())
}

/// A symbolic link in a writable folder may be an earlier sandbox's, and lead to any of the
/// caller's files.
fn check_no_link_can_be_moved(options: &Run) -> Result<(), Diagnostic> {
    let writable = || options.home.iter().chain(&options.workdir);
    for path in writable().chain(&options.share) {
        for place in files::places_of_links(path) {
            if writable().any(|folder| files::holds(folder, &place)) {
                let message = format!(
                    "{} leads through a symbolic link in {}, which a sandbox can change",
                    path.display(),
                    place.display()
                );
                return Err(invalid_request(message, "check where it leads, and give that path"));
            }
        }
    }
    Ok(())
}

/// These hold sockets, devices and other processes, which a read-only mount doesn't keep out.
fn check_holds_no_system(mount: &Path) -> Result<(), Diagnostic> {
    let is_within = |directory: &str| files::holds(Path::new(directory), mount);
    let holds = |path: &Path| files::holds(mount, path);
    let user_runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let shows_system = ["/proc", "/sys"].into_iter().any(is_within)
        || [OWN_DIRECTORY, "/dev", "/etc"].map(Path::new).into_iter().any(holds)
        || user_runtime.as_deref().is_some_and(holds)
        || holds(&std::env::temp_dir());
    if !shows_system {
        return Ok(());
    }
    let message =
        format!("{} holds sockets or files of the system, or of other sandboxes", mount.display());
    Err(invalid_request(message, "mount a smaller folder"))
}

fn create_folder(path: &Path) -> io::Result<PathBuf> {
    astrabox::Home::create(path)?;
    path.canonicalize()
}

fn real_path(path: &Path) -> Result<PathBuf, Diagnostic> {
    path.canonicalize().map_err(|error| cannot_mount(path, error))
}

fn cannot_mount(path: &Path, error: io::Error) -> Diagnostic {
    system_error(format_args!("mount {}", path.display()), error)
}
