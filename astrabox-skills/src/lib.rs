//! Fetches Agent Skills and plugins from git and archives for the `astrabox` crate, and makes them
//! ready to install.
//!
//! A pinned source takes two requests, whatever the size of its repository: one for the commit's
//! trees, one for the wanted directories. What was fetched is kept in a [`Cache`], and a [`Lock`]
//! keeps a branch where it was. Those two are the public API; fetch through `AstraBox::prepare`.
//!
//! ```
//! use astrabox_core::Document;
//! use astrabox_skills::Lock;
//!
//! let commit = "0123456789abcdef0123456789abcdef01234567";
//! let lock = Lock::parse(&Document::yaml(format!(
//!     "
//! version: 1
//! sources:
//!   https://git.example.com/skills@main:
//!     commit: {commit}"
//! )))?;
//! let source = "https://git.example.com/skills.git@main".parse()?;
//! assert_eq!(lock.commit(&source), Some(&commit.parse()?));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod budget;
mod cache;
mod failure;
mod fetched;
mod fetcher;
mod hidden;
mod lock;
mod marketplace;
mod parts;
mod plugin;
mod skill;
mod source;
mod used_credential;

pub use cache::{Cache, CacheUsage};
pub use lock::Lock;

/// What the other AstraBox crates use of this one. It is no part of the public API, and may change
/// in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::access::Access;
    pub use crate::fetched::Fetched;
    pub use crate::fetcher::{Fetcher, Timeouts};
    pub use crate::parts::read_parts;
    pub use crate::plugin::read_plugins;
    pub use crate::skill::read_skills;
    pub use crate::used_credential::UsedCredential;
}

#[cfg(fuzzing)]
pub use {plugin::fuzz::fuzz_manifests, source::archive::fuzz_archive, source::git::fuzz_reply};

/// Runs work that blocks on the runtime's threads for that.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, failure::Failure> + Send + 'static,
) -> Result<T, failure::Failure> {
    tokio::task::spawn_blocking(work).await.map_err(failure::Failure::internal)?
}
