//! Paths inside a home, and the trees of files that Skills and plugins are.

mod path;
mod tree;

pub use path::RelPath;
pub(crate) use tree::sorted;
pub use tree::{Digest, DigestWriter, File, FileTree, Storage, Stored};
