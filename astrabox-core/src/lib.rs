//! The part of AstraBox that needs no network and no async runtime: documents, diagnostics,
//! programs, plans and the home writer.
//!
//! Most embedders want the `astrabox` crate, which adds fetching and the egress check. Use this one
//! alone to validate Agents, to add a program, or to write homes from content that you have.
//!
//! ```
//! use astrabox_core::plan::{self, Target};
//! use astrabox_core::program::Registry;
//! use astrabox_core::{Document, Home, Plan, Resolved};
//!
//! let programs = Registry::default();
//! let target = Target::default();
//! let document = Document::yaml("{program: codex, mcp_servers: {files: {command: mcp-files}}}");
//! let (agent, _warnings) = plan::check(&document, &programs, &target)?;
//!
//! let program = programs.get(&agent.program)?;
//! let (resolved, _) = Resolved::without_fetching(&agent, Some(program.declaration()), &target);
//! let (plan, _) = Plan::build(program, &resolved, &target);
//!
//! let home = tempfile::tempdir()?;
//! plan.apply(&Home::open(&home)?)?;
//! let config = std::fs::read_to_string(home.path().join(".codex/config.toml"))?;
//! assert!(config.contains("[mcp_servers.files]\ncommand = \"mcp-files\""));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(unix))]
compile_error!("AstraBox writes homes with Unix modes and owners, and builds on Unix only");

// The layers are listed in docs/architecture.md. Each imports only from lower ones.
pub mod acp;
pub mod agent;
pub mod audit;
pub mod detect;
pub mod diagnostic;
pub mod document;
pub mod files;
mod format;
pub mod home;
#[doc(hidden)]
pub mod internal;
pub mod limits;
pub mod links;
pub mod net;
pub mod plan;
pub mod program;
pub mod review;
pub mod secret;
mod text;
mod weak_map;

pub use agent::Agent;
pub use diagnostic::{BackendError, Code, Diagnostic, Diagnostics};
pub use document::Document;
pub use home::{Home, Report};
pub use links::LinkStore;
pub use net::RuntimeProfile;
pub use plan::{Plan, Resolved};
