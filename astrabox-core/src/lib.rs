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

// The layers are listed in docs/architecture.md. Each imports only from lower ones.
pub mod acp;
mod agent;
pub mod detect;
mod diagnostic;
mod document;
mod files;
mod format;
mod home;
pub mod limits;
mod net;
mod plan;
pub mod program;
mod secret;
mod text;

pub use agent::{
    Agent, Author, InlineSkill, Listed, MAX_DESCRIPTION, McpServer, OAuthSettings, Origin,
    OriginKind, Package, PackageKind, Part, PlatformFields, Plugin, PluginName, PluginServer,
    Remote, Selection, ServerName, Skill, SkillEntry, SkillName, Slot, Stdio, Template, ToolFilter,
    Transport, TransportKind, UrlTemplate, Variable,
};
pub use diagnostic::{
    Code, Details, Diagnostic, Diagnostics, Invalid, Location, Pointer, Severity,
};
pub use document::{Document, Excerpt, reader};
pub use files::{Digest, DigestWriter, File, FileTree, RelPath, Storage, Stored};
pub use format::{Format, Frontmatter, edit};
pub use home::{Action, AgentState, Change, Home, Owner, Report, SavedWork, ServerState};
pub use net::{
    CommitId, DnsName, Ecosystem, Endpoint, Host, HostPattern, HttpUrl, NetworkKind, Networking,
    RefName, Repository, Revision, RuntimeProfile, Source,
};
pub use plan::{Plan, Resolved};
pub use program::{Need, Sandbox};
pub use secrecy::{ExposeSecret, SecretString};
pub use secret::{
    GitCredential, Injection, Principal, Scrubber, Secret, SecretName, SecretRule, StaticVault,
    Vault, VaultError, Withheld,
};
pub use text::{Printable, suggest};
