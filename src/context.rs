//! Who asks, and for what kind of sandbox.

use astrabox_core::agent::{Selection, ServerName};
use astrabox_core::net::{EgressProxy, HttpUrl, RuntimeProfile};
use astrabox_core::plan::Target;
use astrabox_core::program::Layout;
use astrabox_egress::Policy;
use astrabox_skills::Lock;

/// All that an Agent is checked and prepared against, besides the Agent itself.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub(crate) target: Target,
    pub(crate) workspace: Option<String>,
    pub(crate) sandbox: Option<String>,
    pub(crate) program: Option<String>,
    pub(crate) defaults: Selection,
    pub(crate) lock: Lock,
    /// Commits that a pool keeps branches at, where `lock` has none.
    pub(crate) pool_lock: Lock,
    pub(crate) is_locked: bool,
    pub(crate) offline: bool,
}

impl Context {
    /// A context under this profile.
    pub fn new(profile: RuntimeProfile) -> Self {
        Self { target: Target::new(profile), ..Self::default() }
    }

    /// Says who asks. The vault gives this caller's secrets and git credentials.
    pub fn caller(mut self, caller: impl Into<String>) -> Self {
        self.target.caller = caller.into();
        self
    }

    /// Whose entries of the catalog the Agent may attach. The default is the caller's.
    pub fn workspace(self, workspace: impl Into<String>) -> Self {
        Self { workspace: Some(workspace.into()), ..self }
    }

    /// Names the sandbox in [audit events](crate::audit). It changes nothing that is written.
    pub fn sandbox(self, id: impl Into<String>) -> Self {
        Self { sandbox: Some(id.into()), ..self }
    }

    /// The program, for documents that don't name one.
    pub fn program(self, id: impl Into<String>) -> Self {
        Self { program: Some(id.into()), ..self }
    }

    /// Where the sandbox sees the home, and where the program's directory is in it.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.target.layout = layout;
        self
    }

    /// Sends the Agent's remote servers through the gateway that the sandbox reaches at
    /// this URL.
    pub fn gateway(mut self, url: HttpUrl) -> Self {
        self.target.gateway = Some(url);
        self
    }

    /// Has the plan set the sandbox up for this egress proxy: its certificates in the home, and the
    /// variables that point every client at it. Needs [`Layout::home_path`].
    pub fn proxy(mut self, proxy: EgressProxy) -> Self {
        self.target.proxy = Some(proxy);
        self
    }

    /// Refuses an Agent with more servers behind the gateway than this. Set it if you have lowered
    /// the gateway's `Limits::servers`, so that checking refuses what attaching would.
    pub fn max_gateway_servers(mut self, limit: usize) -> Self {
        self.target.max_gateway_servers = limit;
        self
    }

    /// Offers a connector: an MCP endpoint of the embedder's that Agents select by name.
    pub fn connector(mut self, name: ServerName, url: HttpUrl) -> Self {
        self.target.connectors.insert(name, url);
        self
    }

    /// Entries of the catalog that the Agent gets as if it had selected them.
    pub fn defaults(self, defaults: Selection) -> Self {
        Self { defaults, ..self }
    }

    /// Keeps branches and tags at the commits that this lock records.
    pub fn lock(self, lock: Lock) -> Self {
        Self { lock, ..self }
    }

    /// Refuses a source that the lock lacks, before anything of it is fetched.
    pub fn locked(self, is_locked: bool) -> Self {
        Self { is_locked, ..self }
    }

    /// Fails where a source would have to be fetched.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// The profile's network policy.
    pub fn policy(&self) -> Policy {
        Policy::new(&self.target.profile)
    }

    /// The caller, if one is named.
    pub(crate) fn tenant(&self) -> Option<&str> {
        Some(self.target.caller.as_str()).filter(|caller| !caller.is_empty())
    }

    pub(crate) fn workspace_name(&self) -> &str {
        self.workspace.as_deref().unwrap_or(&self.target.caller)
    }
}
