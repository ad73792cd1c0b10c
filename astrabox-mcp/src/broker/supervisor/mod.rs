//! The broker's hold on one server. A task of its own connects, watches the connection, and
//! connects again when the server is next needed.

mod call;
mod list;
mod open;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::session::Session;
use super::{BrokerServer, Health, ServerStatus, Settings, Tool};
use crate::upstream::SentCredentials;
use list::Listing;

/// For a server without `connectTimeoutMs`.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A server that announces changes without end gets ten lists a second.
const PAUSE_BETWEEN_LISTS: Duration = Duration::from_millis(100);
/// Before a list that failed is asked for again: the first time, and at most.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

pub(super) struct Supervisor {
    config: BrokerServer,
    settings: Arc<Settings>,
    state: watch::Sender<State>,
    sent: SentCredentials,
}

#[derive(Clone)]
struct State {
    health: Health,
    session: Option<Arc<Session>>,
    listing: Arc<Listing>,
    /// How many times the server has listed its tools.
    revision: u64,
}

impl Supervisor {
    pub(super) fn start(
        config: BrokerServer,
        settings: Arc<Settings>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let health =
            if config.server.platform.disabled { Health::Disabled } else { Health::Connecting };
        let state = watch::Sender::new(State {
            health,
            session: None,
            listing: Arc::default(),
            revision: 0,
        });
        let supervisor =
            Arc::new(Self { config, settings, state, sent: SentCredentials::default() });
        tokio::spawn(stop.run_until_cancelled_owned(supervisor.clone().run()));
        supervisor
    }

    /// Waits until the server has connected or failed.
    pub(super) async fn settled(&self) {
        self.wait_until(|state| state.health != Health::Connecting).await;
    }

    pub(super) fn revision(&self) -> u64 {
        self.state.borrow().revision
    }

    /// The tools that the server's filter allows.
    pub(super) fn tools(&self) -> Vec<Tool> {
        let filter = &self.config.server.tools;
        let listing = self.state.borrow().listing.clone();
        let allowed = listing.tools.iter().filter(|(name, _)| filter.allows(name));
        allowed.map(|(_, listed)| listed.tool.clone()).collect()
    }

    pub(super) fn status(&self) -> ServerStatus {
        let server = &self.config.server;
        let State { health, listing, .. } = self.state.borrow().clone();
        let tools = listing.tools.keys().map(|name| (name.clone(), server.tools.allows(name)));
        ServerStatus {
            name: server.name.to_string(),
            health,
            tools: tools.collect(),
            left_out: self.left_out(&listing),
        }
    }

    /// Connects whenever the health is set to `Connecting`.
    async fn run(self: Arc<Self>) {
        loop {
            self.wait_until(|state| state.health == Health::Connecting).await;
            let health = match self.serve().await {
                Health::Failed(why) => Health::Failed(self.quote(&why)),
                other => other,
            };
            self.state.send_modify(|state| {
                state.health = health;
                state.session = None;
            });
        }
    }

    /// Connects, and returns once the session has ended, with the reason.
    async fn serve(&self) -> Health {
        let deadline = Instant::now() + self.connect_timeout();
        let opened = match timeout_at(deadline, self.connect()).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(health)) => return health,
            Err(_) => return Health::Failed(self.too_late()),
        };
        let session = &opened.session;
        tokio::select! {
            biased;
            health = session.ended() => health,
            never = session.listen() => match never {},
            health = self.keep_listed(session, deadline) => health,
        }
    }

    /// Lists the tools, and again after each change. Only the first list must succeed: after that
    /// the last one stands until another does.
    async fn keep_listed(&self, session: &Arc<Session>, deadline: Instant) -> Health {
        let mut is_complete = match self.read_list(session, deadline).await {
            Ok(listing) => self.publish(session, listing),
            Err(error) => return (&error).into(),
        };
        let mut retry = FIRST_RETRY;
        loop {
            if is_complete {
                retry = FIRST_RETRY;
                session.tools_changed.notified().await;
            } else {
                let _ = timeout(retry, session.tools_changed.notified()).await;
                retry = LONGEST_RETRY.min(retry * 2);
            }
            is_complete =
                match self.read_list(session, Instant::now() + self.connect_timeout()).await {
                    Ok(listing) => self.publish(session, listing),
                    Err(error) => {
                        let server = self.config.server.name.as_str();
                        tracing::warn!(
                            server,
                            error = self.quote(&error.to_string()),
                            "listing the tools failed"
                        );
                        session.examine(&error).await;
                        false
                    }
                };
            sleep(PAUSE_BETWEEN_LISTS).await;
        }
    }

    /// Returns whether the list has all its pages.
    fn publish(&self, session: &Arc<Session>, listing: Listing) -> bool {
        let is_complete = listing.cut_short.is_none();
        self.state.send_modify(|state| {
            state.health = Health::Connected;
            state.session = Some(session.clone());
            state.listing = Arc::new(listing);
            state.revision += 1;
        });
        is_complete
    }

    fn connect_timeout(&self) -> Duration {
        milliseconds_or(self.config.server.connect_timeout_ms, DEFAULT_CONNECT_TIMEOUT)
    }

    fn too_late(&self) -> String {
        format!("it didn't answer within {:?}", self.connect_timeout())
    }

    async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        // This fails only once the sender is gone, and `self` holds that.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    /// Something that the server said, or that repeats it, as it may be shown.
    fn quote(&self, message: &str) -> String {
        self.sent.scrubber().quote(message)
    }
}

fn milliseconds_or(milliseconds: Option<u32>, default: Duration) -> Duration {
    milliseconds.map_or(default, |milliseconds| Duration::from_millis(milliseconds.into()))
}
