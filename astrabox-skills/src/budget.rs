//! What one Agent's sources may cost in all. It is counted while they are fetched, so that an Agent
//! past a limit is refused before the cost is paid.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use astrabox_core::files::FileTree;
use astrabox_core::limits;
use parking_lot::Mutex;

use crate::failure::Failure;

/// Something that is counted over all of an Agent's sources.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cost {
    /// Files that the sources hold.
    Files,
    /// The size of those files.
    Bytes,
    /// Entries of directories that were looked at. A few small trees that hold each other can stand
    /// for billions.
    Entries,
    /// Objects in packs.
    Objects,
    /// The size of those objects, and of archives' files. A server without filters sends far more
    /// than is wanted.
    UnpackedBytes,
    /// Files in Skills and plugins. One fetched file may be in several.
    InstalledFiles,
    /// The size of prompts, and of the files that were repaired. Both are kept in memory.
    RewrittenBytes,
}

impl Cost {
    const COUNT: usize = 7;

    fn limit(self) -> u64 {
        match self {
            Self::Files | Self::InstalledFiles => limits::FILES as u64,
            Self::Bytes => limits::TOTAL_BYTES,
            Self::Entries => 50 * limits::FILES as u64,
            Self::Objects => 2_000_000,
            Self::UnpackedBytes => 4 * limits::TOTAL_BYTES,
            Self::RewrittenBytes => 64 << 20,
        }
    }

    fn excess(self) -> String {
        let limit = self.limit();
        match self {
            Self::Files | Self::InstalledFiles => format!("hold more than {limit} files"),
            Self::Bytes => format!("hold more than {} GiB", limit >> 30),
            Self::Entries => {
                format!("have more than {limit} files and directories to look through")
            }
            Self::Objects => format!("come in more than {limit} git objects"),
            Self::UnpackedBytes => {
                format!("come in packs or archives that expand past {} GiB", limit >> 30)
            }
            Self::RewrittenBytes => {
                format!("hold more than {} MiB of prompts, and files that need repair", limit >> 20)
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Budget {
    spent: [AtomicU64; Cost::COUNT],
    /// The first limit that was passed. From then on, all work fails at its next step.
    exceeded: OnceLock<Cost>,
    /// The files that were added to the cache for this Agent.
    cached: Mutex<Vec<PathBuf>>,
}

impl Budget {
    pub(crate) fn spend(&self, cost: Cost, amount: u64) -> Result<(), Failure> {
        // One claim of a huge size must not wrap the counter around.
        let amount = amount.min(cost.limit() + 1);
        let before = self.spent[cost as usize].fetch_add(amount, Ordering::Relaxed);
        if before + amount > cost.limit() {
            self.exceeded.get_or_init(|| cost);
        }
        self.check()
    }

    /// Counts a Skill's or a plugin's files, as they will be installed.
    pub(crate) fn install(&self, files: &FileTree) -> Result<(), Failure> {
        self.spend(Cost::InstalledFiles, files.iter().len() as u64)?;
        let in_memory = files.iter().filter(|(_, file)| file.is_in_memory());
        self.spend(Cost::RewrittenBytes, in_memory.map(|(_, file)| file.size()).sum())
    }

    /// Fails once any limit has been passed.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match self.exceeded.get() {
            None => Ok(()),
            Some(cost) => {
                Err(Failure::OverBudget(format!("the Agent's sources {}", cost.excess())))
            }
        }
    }

    pub(crate) fn record_cached(&self, files: impl IntoIterator<Item = PathBuf>) {
        self.cached.lock().extend(files);
    }

    pub(crate) fn take_cached(&self) -> Vec<PathBuf> {
        std::mem::take(&mut self.cached.lock())
    }
}
