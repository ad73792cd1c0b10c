//! One sandbox's servers, and the switches that an embedder has for them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use astrabox_core::agent::McpServer;
use astrabox_core::diagnostic::{Code, Diagnostic, Pointer};
use astrabox_core::internal::Recorder;
use astrabox_egress::Policy;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::quota::Quota;
use super::route::Route;
use super::{Gateway, State, Status};
use crate::Credential;

/// One sandbox's part of the gateway. Cheap to clone.
///
/// It is a tower service. Mount it where only that sandbox can reach it, or let it
/// [`listen`](Self::listen).
#[derive(Clone)]
pub struct Sandbox(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub gateway: Gateway,
    pub id: String,
    pub quota: Quota,
    policy: Mutex<Policy>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    paused: bool,
    servers: BTreeMap<String, ServerEntry>,
}

enum ServerEntry {
    Attached(Attached),
    /// Of a server that is cleared, only its last use is kept, and whom to tell of its calls.
    Cleared {
        last_used: Option<SystemTime>,
        recorder: Recorder,
    },
}

#[derive(Clone)]
pub(super) struct Attached {
    pub route: Arc<Route>,
    /// Ends its calls and streams.
    pub ended: CancellationToken,
    enabled: bool,
}

impl Sandbox {
    pub(super) fn new(gateway: Gateway, id: String, policy: Policy) -> Self {
        let quota = Quota::new(&gateway.limits);
        Self(Arc::new(Shared {
            gateway,
            id,
            quota,
            policy: Mutex::new(policy),
            table: Mutex::default(),
        }))
    }

    /// Attaches a remote server of a checked Agent, in place of any of its name. Open
    /// streams end if the definition differs.
    ///
    /// Its secrets are those of the caller for whom the Agent was checked, or the administrators'
    /// if it is theirs.
    pub async fn attach(
        &self,
        server: &McpServer,
        credential: Credential,
    ) -> Result<(), Diagnostic> {
        let name = server.name.as_str();
        let previous = self.route(name).ok();
        let policy = self.0.policy.lock().clone();
        let route = Arc::new(Route::new(server, &self.0, &policy, previous.as_deref()).await?);
        route.use_credential(credential).await?;

        let mut table = self.0.table.lock();
        let others =
            table.attached().filter(|other| other.route.server.name != server.name).count();
        self.admit_servers(others + 1, &server.origin.pointer)?;
        let mut ended = CancellationToken::new();
        if let Ok(old) = table.get_mut(name) {
            if old.route.server != *server {
                old.end_streams();
            }
            ended = old.ended.clone();
            *route.last_used.lock() = *old.route.last_used.lock();
        }
        let attached = Attached { route, ended, enabled: !server.platform.disabled };
        table.servers.insert(name.to_owned(), ServerEntry::Attached(attached));
        Ok(())
    }

    /// Holds the servers that are attached from now on to another policy. Attach the others again.
    pub fn set_policy(&self, policy: Policy) {
        *self.0.policy.lock() = policy;
    }

    /// Gives a server another credential. Calls that are under way go on.
    ///
    /// It goes to the definition that is attached when this is called, and never to a later one.
    pub async fn rotate(&self, name: &str, credential: Credential) -> Result<(), Diagnostic> {
        self.route(name)?.use_credential(credential).await
    }

    /// Switches a server on or off. Off ends its open streams.
    pub fn set_enabled(&self, name: &str, enabled: bool) -> Result<(), Diagnostic> {
        let mut table = self.0.table.lock();
        let attached = table.get_mut(name)?;
        attached.enabled = enabled;
        if !enabled {
            attached.end_streams();
        }
        Ok(())
    }

    /// Drops a server with its credential, and ends its open streams.
    pub fn clear(&self, name: &str) {
        if let Some(entry) = self.0.table.lock().servers.get_mut(name) {
            entry.clear();
        }
    }

    /// Clears every server, as when the sandbox stops.
    pub fn clear_all(&self) {
        for entry in self.0.table.lock().servers.values_mut() {
            entry.clear();
        }
    }

    /// Ends every stream, and refuses calls until [`resume`](Self::resume).
    pub fn pause(&self) {
        let mut table = self.0.table.lock();
        table.paused = true;
        for attached in table.attached() {
            attached.end_streams();
        }
    }

    /// Serves the servers again. Secrets and sign-ins are looked up anew by the next call.
    pub fn resume(&self) {
        self.0.table.lock().paused = false;
    }

    /// Every server, in the order of their names.
    pub fn status(&self) -> Vec<Status> {
        let table = self.0.table.lock();
        let statuses = table.servers.iter().map(|(name, entry)| {
            let state =
                table.serving(entry).map_or_else(|why| why, |attached| attached.route.state());
            let (signed_in_as, last_used) = match entry {
                ServerEntry::Attached(Attached { route, .. }) => {
                    (route.signed_in_as(), *route.last_used.lock())
                }
                ServerEntry::Cleared { last_used, .. } => (None, *last_used),
            };
            Status { name: name.clone(), state, signed_in_as, last_used }
        });
        statuses.collect()
    }

    /// Pings a server with its credential, and updates its state.
    pub async fn check(&self, name: &str) -> Result<State, Diagnostic> {
        let route = self.route(name)?;
        route.check().await;
        Ok(route.state())
    }

    /// The server of that name, or why it takes no calls. `None` if it was never attached.
    pub(super) fn find(&self, name: &str) -> Option<Result<Attached, State>> {
        let table = self.0.table.lock();
        Some(table.serving(table.servers.get(name)?).cloned())
    }

    /// Who hears of the calls to the server of that name. `None` if it was never attached.
    pub(super) fn recorder_of(&self, name: &str) -> Option<Recorder> {
        Some(match self.0.table.lock().servers.get(name)? {
            ServerEntry::Attached(attached) => attached.route.recorder.clone(),
            ServerEntry::Cleared { recorder, .. } => recorder.clone(),
        })
    }

    /// Twice what may be in use, so that a call too many can still be told so.
    pub(super) fn max_connections(&self) -> usize {
        let servers = self.0.table.lock().servers.len();
        self.0.gateway.limits.in_flight.saturating_add(servers).saturating_mul(2)
    }

    fn route(&self, name: &str) -> Result<Arc<Route>, Diagnostic> {
        Ok(self.0.table.lock().get_mut(name)?.route.clone())
    }

    fn admit_servers(&self, count: usize, at: &Pointer) -> Result<(), Diagnostic> {
        self.0.gateway.connectivity.admit(count, at)?;
        let limit = self.0.gateway.limits.servers;
        if count > limit {
            let message = format!("a sandbox has at most {limit} servers behind the gateway");
            return Err(Diagnostic::error(Code::LimitExceeded, at, message, "remove some"));
        }
        Ok(())
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("id", &self.0.id).finish_non_exhaustive()
    }
}

impl Table {
    fn get_mut(&mut self, name: &str) -> Result<&mut Attached, Diagnostic> {
        self.servers.get_mut(name).and_then(ServerEntry::attached).ok_or_else(|| {
            let message = format!("no server `{name}` is attached");
            Diagnostic::error(Code::NotFound, &Pointer::ROOT, message, "attach it first")
        })
    }

    fn attached(&mut self) -> impl Iterator<Item = &mut Attached> {
        self.servers.values_mut().filter_map(ServerEntry::attached)
    }

    /// The server if it takes calls, or else the state that says why not.
    fn serving<'a>(&self, entry: &'a ServerEntry) -> Result<&'a Attached, State> {
        match entry {
            ServerEntry::Cleared { .. } => Err(State::Cleared),
            ServerEntry::Attached(_) if self.paused => Err(State::Paused),
            ServerEntry::Attached(attached) if !attached.enabled => Err(State::Disabled),
            ServerEntry::Attached(attached) => Ok(attached),
        }
    }
}

impl ServerEntry {
    fn attached(&mut self) -> Option<&mut Attached> {
        match self {
            Self::Attached(attached) => Some(attached),
            Self::Cleared { .. } => None,
        }
    }

    fn clear(&mut self) {
        if let Self::Attached(attached) = self {
            attached.end_streams();
            let last_used = *attached.route.last_used.lock();
            *self = Self::Cleared { last_used, recorder: attached.route.recorder.clone() };
        }
    }
}

impl Attached {
    /// Later calls get a new token, and are not affected.
    fn end_streams(&mut self) {
        std::mem::take(&mut self.ended).cancel();
        self.route.end_sessions();
    }
}
