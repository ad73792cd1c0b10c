//! What an Agent is planned for.

use std::collections::BTreeMap;

use crate::agent::ServerName;
use crate::limits;
use crate::net::{EgressProxy, HttpUrl, RuntimeProfile};
use crate::program::Layout;

/// The sandbox that an Agent is checked and planned for. The `astrabox` crate's `Context` holds
/// one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    /// What the sandbox may reach.
    pub profile: RuntimeProfile,
    /// Who asks. An Agent's own servers get this caller's secrets.
    pub caller: String,
    /// Where the sandbox sees the home, and where the program's directory is in it.
    pub layout: Layout,
    /// Where the sandbox reaches the gateway, if its remote servers go through one.
    pub gateway: Option<HttpUrl>,
    /// The sandbox's egress proxy, if the plan is to set the sandbox up for it.
    pub proxy: Option<EgressProxy>,
    /// How many servers the gateway takes for one sandbox.
    pub max_gateway_servers: usize,
    /// The embedder's own MCP endpoints, which Agents select by name.
    pub connectors: BTreeMap<ServerName, HttpUrl>,
}

impl Target {
    /// A sandbox under this profile, with the usual layout and no gateway or proxy.
    pub fn new(profile: RuntimeProfile) -> Self {
        Self {
            profile,
            caller: String::new(),
            layout: Layout::default(),
            gateway: None,
            proxy: None,
            max_gateway_servers: limits::SERVERS,
            connectors: BTreeMap::new(),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::new(RuntimeProfile::default())
    }
}
