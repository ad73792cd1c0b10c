//! The command line of bubblewrap, which makes the sandbox.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use astrabox::program::SandboxSetup;
use astrabox::{Code, Diagnostic};

use super::handover::{SOCKET_INSIDE, SOCKET_NAME};
use super::installed;
use super::mounts::{Mount, Mounts, overlap};
use crate::error::{error, system_error};

/// The sandbox's user. Even a caller who is root is this user there, since Claude Code, for one,
/// refuses some options to root.
pub(super) const USER: &str = "agent";
const USER_ID: &str = "1000";
const HOST_NAME: &str = "sandbox";

/// Where the sandbox finds what `run` itself gives it.
pub(super) const OWN_DIRECTORY: &str = "/run/astrabox";
const EXECUTABLE: &str = "/run/astrabox/astrabox";

/// What the sandbox gets of the system, read-only and where it exists: the programs and libraries,
/// and of `/etc` only what those need to start and to verify a certificate.
pub(super) const SYSTEM_PATHS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
];

/// The path of `bwrap`.
pub(super) struct Bubblewrap(PathBuf);

impl Bubblewrap {
    /// Searches `PATH`, less the folders that an earlier sandbox could have put a `bwrap` in.
    pub(super) fn find(mounts: &Mounts) -> Result<Self, Diagnostic> {
        let mut candidates = installed::find("bwrap".as_ref()).into_iter();
        candidates.find(|candidate| !mounts.is_writable(candidate)).map(Self).ok_or_else(|| {
            let message = "`run` needs Linux and bubblewrap, and there is no `bwrap` on PATH";
            let help = "install it, as with `apt install bubblewrap` or `dnf install bubblewrap`";
            error(Code::SystemError, message, help)
        })
    }

    /// The command that runs `inner` in the sandbox. It has no variables at all: the sandbox could
    /// read the caller's in `/proc/1/environ`, and the Agent's would act on bubblewrap itself.
    pub(super) fn command(
        &self,
        mounts: &Mounts,
        setup: &SandboxSetup,
        inner: &[OsString],
    ) -> Result<Command, Diagnostic> {
        let mut command = Command::new(&self.0);
        command.env_clear().current_dir("/");
        command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]);
        command.args(["--cap-drop", "ALL", "--uid", USER_ID, "--gid", USER_ID]);
        command.args(["--hostname", HOST_NAME, "--proc", "/proc", "--dev", "/dev"]);
        command.args(["--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]);
        mount_system(&mut command);
        mount_own_files(&mut command, mounts)
            .map_err(|error| system_error("set the sandbox up", error))?;
        mount_callers_folders(&mut command, mounts);
        for mount in &setup.mounts {
            command.arg("--ro-bind").arg(&mount.from).arg(&mount.to);
        }
        command.args(["--remount-ro", "/", "--chdir"]).arg(&mounts.workdir.inside);
        command.args(["--", EXECUTABLE, "inside", "--"]).args(inner);
        Ok(command)
    }
}

fn mount_system(command: &mut Command) {
    for path in SYSTEM_PATHS {
        match Path::new(path).read_link() {
            // As in `/bin -> usr/bin`.
            Ok(target) if !path.starts_with("/etc/") => {
                command.arg("--symlink").arg(target).arg(path)
            }
            _ => command.args(["--ro-bind-try", path, path]),
        };
    }
}

fn mount_own_files(command: &mut Command, mounts: &Mounts) -> io::Result<()> {
    let home = mounts.home.inside.display();
    let files = [
        ("passwd", format!("{USER}:x:{USER_ID}:{USER_ID}::{home}:/bin/sh\n")),
        ("group", format!("{USER}:x:{USER_ID}:\n")),
        ("hosts", format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n")),
    ];
    for (name, content) in files {
        let path = mounts.scratch().join(name);
        std::fs::write(&path, content)?;
        command.arg("--ro-bind").arg(path).arg(format!("/etc/{name}"));
    }
    command.arg("--ro-bind").arg(std::env::current_exe()?).arg(EXECUTABLE);
    command.arg("--ro-bind").arg(mounts.scratch().join(SOCKET_NAME)).arg(SOCKET_INSIDE);
    Ok(())
}

fn mount_callers_folders(command: &mut Command, Mounts { home, workdir, shared, .. }: &Mounts) {
    let read_only = shared.iter().map(|mount| ("--ro-bind", &mount.outside, &mount.outside));
    let writable = [home, workdir].map(|mount| ("--bind", &mount.outside, &mount.inside));
    // A mount hides those before it that lie inside it.
    let mut binds: Vec<_> = read_only.chain(writable).collect();
    binds.sort_by_key(|(_, _, inside)| inside.components().count());
    for (option, outside, inside) in &binds {
        command.arg(option).arg(outside).arg(inside);
    }

    // A shared folder that was named through a symbolic link is found under that name too.
    let mut taken: Vec<&Path> = binds.iter().map(|(_, _, inside)| inside.as_path()).collect();
    taken.extend(SYSTEM_PATHS.iter().map(Path::new));
    for Mount { outside, inside } in shared {
        let is_taken = taken.iter().any(|other| overlap(inside, other));
        if !is_taken && !inside.iter().any(|name| name == "..") {
            command.arg("--symlink").arg(outside).arg(inside);
            taken.push(inside);
        }
    }
}
