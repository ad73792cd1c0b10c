//! Real mounts.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A mount, until it is dropped. `conformance/run` gives the tests a mount namespace of their own.
pub struct Mount(pub PathBuf);

impl Mount {
    pub fn new(arguments: &[&str], target: PathBuf) -> Self {
        let output = Command::new("mount").args(arguments).arg(&target).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(target)
    }

    pub fn volume(options: &str, target: PathBuf) -> Self {
        std::fs::create_dir_all(&target).unwrap();
        Self::new(&["-t", "tmpfs", "-o", options, "volume"], target)
    }

    pub fn read_only(source: &Path, target: PathBuf) -> Self {
        std::fs::create_dir_all(&target).unwrap();
        Self::new(&["-o", "bind,ro", source.to_str().unwrap()], target)
    }

    pub fn file(options: &str, source: &Path, target: PathBuf) -> Self {
        testkit::write(&target, "");
        Self::new(&["-o", options, source.to_str().unwrap()], target)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}
