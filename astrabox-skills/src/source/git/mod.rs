//! Just enough of git to get a few directories of one commit: its smart HTTP protocol, its packs
//! and its trees.

mod commit_files;
mod delta;
mod earlier;
mod objects;
mod pack;
mod packet_line;
mod refs;
mod reply;
mod request;
mod session;
mod store;
mod transport;

pub(crate) use commit_files::CommitFiles;
pub(crate) use earlier::{Earlier, TREES_BYTES};
pub(crate) use objects::{ObjectMemory, Objects};
pub(crate) use refs::resolve;
pub(crate) use session::Session;
pub(crate) use store::{ObjectStore, object_id};
pub(crate) use transport::Transport;

/// Reads bytes as each kind of reply, and what they hold as a tree.
#[cfg(fuzzing)]
pub fn fuzz_reply(bytes: &[u8]) {
    let cache = crate::Cache::new(std::env::temp_dir().join("astrabox-fuzz"));
    let objects = || Objects::new(cache.clone(), Default::default(), Default::default());
    let _ = reply::advertisement(bytes);
    let _ = reply::listed_refs(bytes);
    let _ = reply::pack(bytes, &mut objects(), pack::PackScope::OnlyWanted);
    let _ = pack::read(bytes, &mut objects(), pack::PackScope::Unfiltered);
    let _ = store::parse_tree(bytes);
    let _ = Earlier::load(bytes.to_vec().into(), 0, &mut objects());
}
