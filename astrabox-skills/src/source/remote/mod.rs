//! Sources in remote git repositories and archives.

mod commit;
mod download;
mod in_flight;
mod job;
mod refetch;
mod round;

pub(crate) use in_flight::InFlight;
pub(crate) use job::{Got, Job};
pub(crate) use refetch::Refetching;
