//! The part of AstraBox that needs no network and no async runtime: documents, diagnostics,
//! programs, plans and the home writer.
//!
//! Most embedders want the `astrabox` crate, which adds fetching and the egress check. Use this one
//! alone to validate Agents, to add a program, or to write homes from content that you have.
//!
//! ```
//! use astrabox_core::program::{Layout, Registry};
//! use astrabox_core::{Agent, Document, Home, Plan, Resolved};
//!
//! let agent = Agent::parse(&Document::yaml(
//!     "{program: codex, mcp_servers: {files: {command: mcp-files}}}",
//! ))?;
//! let resolved = Resolved { servers: agent.mcp_servers.into_values().collect(), ..Default::default() };
//! let (plan, problems) = Plan::build(Registry::default().get(&agent.program)?, &resolved, &Layout::default());
//! let (plan, _warnings) = problems.finish(plan)?;
//!
//! let home = tempfile::tempdir()?;
//! plan.apply(&Home::open(&home)?)?;
//! let config = std::fs::read_to_string(home.path().join(".codex/config.toml"))?;
//! assert!(config.contains("[mcp_servers.files]\ncommand = \"mcp-files\""));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(unix))]
compile_error!("AstraBox writes homes with Unix modes and owners, and builds on Unix only");

pub mod acp;
pub mod edit;
pub mod limits;
pub mod program;
pub mod reader;

mod agent;
mod diagnostic;
mod document;
mod files;
mod frontmatter;
mod home;
mod host;
mod path;
mod plan;
mod profile;
mod programs;
mod report;
mod schema;
mod secret;
mod server;
mod skill;
mod source;
mod syntax;
mod template;
mod text;

pub use agent::{Agent, Listed, Package, PackageKind, Selection, SkillEntry};
pub use diagnostic::{
    Code, Details, Diagnostic, Diagnostics, Invalid, Location, Pointer, Severity,
};
pub use document::{Document, Excerpt};
pub use files::{Digest, DigestWriter, File, FileTree, Storage, Stored};
pub use frontmatter::Frontmatter;
pub use home::{Home, Owner, SavedWork};
pub use host::{DnsName, Endpoint, Host, HostPattern, HttpUrl};
pub use path::RelPath;
pub use plan::{Need, Plan, Resolved, Sandbox};
pub use profile::{Ecosystem, NetworkKind, Networking, RuntimeProfile};
pub use report::{Action, AgentState, Change, Report, ServerState};
pub use secrecy::{ExposeSecret, SecretString};
pub use secret::{
    GitCredential, Injection, Principal, Scrubber, Secret, SecretRule, StaticVault, Vault,
    VaultError, Withheld, detect,
};
pub use server::{
    Author, McpServer, OAuthSettings, Origin, OriginKind, PlatformFields, Remote, ServerName, Slot,
    Stdio, ToolFilter, Transport, TransportKind,
};
pub use skill::{InlineSkill, MAX_DESCRIPTION, Plugin, PluginName, PluginServer, Skill, SkillName};
pub use source::{CommitId, RefName, Repository, Revision, Source};
pub use syntax::Format;
pub use template::{Part, SecretName, Template, UrlTemplate, Variable};
pub use text::{Printable, suggest};
