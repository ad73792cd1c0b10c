//! AstraBox takes one description of an Agent (its program, MCP servers, Skills and plugins),
//! validates it, fetches what it names, writes it in that program's own format, and guards its
//! sandbox's way out. Credentials stay outside the sandbox.
//!
//! ```text
//! document --check--> Agent --resolve--> Resolved --plan--> Plan --apply--> Report
//! ```
//!
//! ```
//! use astrabox::{AstraBox, Context, Document, Home, RuntimeProfile};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let astrabox = AstraBox::builder().build()?;
//! let context = Context::new(RuntimeProfile::default()).caller("user-7");
//! let document = Document::yaml(
//!     "
//! program: claude-code
//! skills:
//!   - { name: brief, description: Use for prose., instructions: Be brief. }",
//! );
//!
//! let agent = astrabox.check(&document, &context).await?; // when the Agent is saved
//! let prepared = astrabox.prepare(&agent, &context).await?; // checks again, and fetches
//!
//! let home = tempfile::tempdir()?;
//! let report = prepared.plan().apply(&Home::open(&home)?)?; // blocks
//! assert_eq!(report.changes[0].path.as_str(), ".claude/skills/brief");
//! # Ok(()) }
//! ```
//!
//! Every failure is a [`Diagnostics`]: all the problems at once, each with a stable [`Code`], an
//! HTTP status, a JSON pointer and a way to fix it.
//!
//! # Where things are
//!
//! The root exports what that usual path needs. Everything else is in a module for its topic.
//!
//! | to do this | see |
//! | --- | --- |
//! | look into an Agent, its servers and its Skills | [`agent`] |
//! | supply credentials | [`Vault`], [`secret`] |
//! | find or export the hosts that a sandbox needs | [`egress`] |
//! | preview, write or archive a home | [`Plan`], [`home`] |
//! | see what is outdated, update it, and review the change | [`AstraBox::update`], [`review`] |
//! | support another agent program | [`program`] |
//! | offer servers and Skills for Agents to select | [`catalog`] |
//! | save Agents, and keep sandboxes ready | [`store`], [`pool`] |
//! | see who did what | [`audit`] |
//!
//! # Cargo features
//!
//! None is on by default.
//!
//! | feature | adds |
//! | --- | --- |
//! | `proxy` | `egress::proxy`, which keeps a sandbox to its hosts and adds its credentials |
//! | `mcp` | the module `mcp`, with `mcp.json` files and stored tokens |
//! | `gateway` | `mcp::gateway`, which adds credentials to a sandbox's calls and filters its tools |
//! | `oauth` | signing in to MCP servers, in `mcp::oauth` |
//! | `broker` | `mcp::broker`, an MCP client for an embedder that is itself the agent |
//! | `litellm` | a LiteLLM gateway as the catalog |
//! | `object-store` | a second tier for the [`Cache`], which a fleet shares |

pub mod catalog;
pub mod pool;
pub mod review;
pub mod store;

mod builder;
mod context;
mod pipeline;

#[doc(inline)]
pub use astrabox_core::{
    acp, agent, audit, detect, diagnostic, document, files, home, limits, links, net, plan,
    program, secret,
};
pub use astrabox_egress as egress;
#[cfg(feature = "mcp")]
pub use astrabox_mcp as mcp;

pub use agent::{Agent, McpServer, Template, TransportKind};
pub use astrabox_skills::{Cache, CacheUsage, Lock};
pub use audit::Audit;
pub use builder::Builder;
pub use context::Context;
pub use diagnostic::{BackendError, Code, Diagnostic, Diagnostics};
pub use document::Document;
pub use files::RelPath;
pub use home::{Home, Report};
pub use links::LinkStore;
pub use net::{Host, Repository, RuntimeProfile, Source};
pub use pipeline::{AstraBox, Checked, Prepared};
pub use plan::{Plan, Resolved};
pub use pool::{Pool, Sandboxes};
pub use program::Format;
pub use secret::{GitCredential, Principal, Secret, SecretName, SecretRule, StaticVault, Vault};
pub use store::{AgentStore, Agents, MemoryAgentStore};

/// The examples of the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/broker.md")]
#[doc = include_str!("../docs/egress.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/linked-homes.md")]
#[doc = include_str!("../docs/observing.md")]
#[doc = include_str!("../docs/operating.md")]
#[doc = include_str!("../docs/programs.md")]
#[doc = include_str!("../docs/proxy.md")]
#[doc = include_str!("../docs/secrets-and-gateway.md")]
#[doc = include_str!("../docs/sign-in.md")]
#[doc = include_str!("../docs/updating.md")]
struct Manual;
