//! Just enough of git to get a few directories of one commit: its smart HTTP protocol, its packs
//! and its trees.

mod objects;
mod pack;
mod reply;
mod session;
mod transport;

pub(crate) use objects::{Entry, Mode, Objects, Store, root_tree};
pub(crate) use reply::Refs;
pub(crate) use session::Session;
pub(crate) use transport::Transport;

/// Reads bytes as each kind of reply, and what they hold as a tree.
#[cfg(fuzzing)]
pub fn fuzz_reply(bytes: &[u8]) {
    let _ = reply::advertisement(bytes);
    let _ = reply::listed_refs(bytes);
    let _ = reply::pack(bytes, &mut Objects::new(std::env::temp_dir()), true);
    let _ = pack::read(bytes, &mut Objects::new(std::env::temp_dir()), false);
    let _ = objects::parse_tree(bytes);
}
