//! Paths inside a home, and the trees of files that Skills and plugins are.

mod atomic;
pub(crate) mod digest;
pub(crate) mod file;
mod path;
mod tree;

pub use atomic::AtomicFile;
pub(crate) use atomic::Ownership;
pub use digest::Digest;
pub(crate) use digest::{DigestWriter, sorted};
pub use file::File;
pub use path::RelPath;
pub use tree::FileTree;

/// The date of files whose bytes mustn't depend on when they are written, in seconds since 1970.
/// Any would do, but zip and some build tools refuse those before 1980.
pub(crate) const FIXED_DATE: u64 = 946_684_800;
