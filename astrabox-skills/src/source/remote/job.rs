//! Gets all that one Agent wants of one remote repository or archive: from the cache, from someone
//! else's fetch, or by a fetch of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use astrabox_core::audit::FetchedFrom;
use astrabox_core::files::Digest;
use astrabox_core::internal::{SourceRequest, Want};
use astrabox_core::net::{HttpUrl, Pin, Revision};
use astrabox_core::secret::GitCredential;
use astrabox_egress::Policy;
use astrabox_egress::internal::Client;
use futures_util::{StreamExt, stream};
use tracing::{Instrument, info_span};

use super::in_flight::{SharedResult, SharedResults};
use super::round::{Destination, Outcome, Wanted};
use super::{commit, download};
use crate::access::Access;
use crate::budget::Budget;
use crate::cache::{Bundle, EntryKey};
use crate::failure::Failure;
use crate::fetcher::Fetcher;
use crate::lock::Locked;
use crate::source::git::{self, Objects, Session, Transport};
use crate::source::http::{Http, Route};
use crate::source::walk::Selection;
use crate::unblock;

pub(crate) struct Job<'a> {
    fetcher: &'a Fetcher,
    url: &'a HttpUrl,
    access: &'a Access,
    policy: Policy,
    credential: Option<GitCredential>,
    destination: Destination,
    /// The repository and the credential: the part that every key of this job shares.
    scope: Digest,
    started: Instant,
    tasks: Vec<Task<'a>>,
    /// Whether the fleet's store went unasked, because it had just failed.
    has_passed_over_store: bool,
}

/// One source of the repository. It is open until it has an outcome.
struct Task<'a> {
    request: &'a SourceRequest,
    locked: Option<Locked>,
    outcome: Option<Result<Arc<Bundle>, Failure>>,
    from: FetchedFrom,
}

/// What one source came to.
pub(crate) struct Got {
    pub bundle: Arc<Bundle>,
    pub locked: Locked,
    pub from: FetchedFrom,
}

impl<'a> Job<'a> {
    /// `requests` are all for the repository at `url`, and there is at least one.
    pub(crate) async fn start(
        fetcher: &'a Fetcher,
        url: &'a HttpUrl,
        requests: &[&'a SourceRequest],
        access: &'a Access,
        budget: Arc<Budget>,
    ) -> Result<Self, Failure> {
        let started = Instant::now();
        let repository = &requests[0].source.repository;
        let credential = access.admit(requests[0], url).await?;
        let cache = fetcher.cache.clone();
        let credential_digest = match credential.clone() {
            None => cache.credential_digest(None)?,
            Some(credential) => {
                unblock(move || Ok(cache.credential_digest(Some(&credential))?)).await?
            }
        };
        let task = |&request: &&'a SourceRequest| {
            let open = Task { request, locked: None, outcome: None, from: FetchedFrom::Host };
            match access.locked(request) {
                Ok(locked) => Task { locked, ..open },
                Err(failure) => Task { outcome: Some(Err(failure)), ..open },
            }
        };
        let kind = [u8::from(requests[0].source.is_archive())];
        Ok(Self {
            fetcher,
            url,
            access,
            policy: access.policy_for(requests[0]),
            credential,
            destination: Destination {
                cache: fetcher.cache.clone(),
                budget,
                known: Arc::default(),
            },
            scope: Digest::of_parts([
                repository.identity().as_bytes(),
                credential_digest.as_ref(),
                &kind,
            ]),
            started,
            tasks: requests.iter().map(task).collect(),
            has_passed_over_store: false,
        })
    }

    pub(crate) fn credential(&self) -> Option<&GitCredential> {
        self.credential.as_ref()
    }

    /// Each request's files and pin, in the order of the requests.
    pub(crate) async fn finish(mut self) -> Vec<Result<Got, Failure>> {
        let limit = self.fetcher.timeouts.total;
        let unfinished = match tokio::time::timeout(limit, self.run()).await {
            Err(_) => Failure::transient(format!("the fetch timed out after {limit:?}")),
            Ok(Err(failure)) => failure,
            // Only an offline run leaves a task open.
            Ok(Ok(())) => Failure::permanent(
                "it is not in the cache at a known pin, and the network is turned off",
                "go online; once a source is prepared and locked, only moving it needs a network",
            ),
        };
        self.share_with_fleet().await;
        let result = |task: Task<'_>| match (task.outcome, task.locked) {
            (Some(Ok(bundle)), Some(locked)) => Ok(Got { bundle, locked, from: task.from }),
            (Some(Err(failure)), _) => Err(failure),
            _ => Err(unfinished.clone()),
        };
        self.tasks.into_iter().map(result).collect()
    }

    async fn run(&mut self) -> Result<(), Failure> {
        self.read_cache(FetchedFrom::Cache).await?;
        if self.access.offline || self.open_tasks().next().is_none() {
            return Ok(());
        }
        let sources: BTreeSet<String> =
            self.open_tasks().map(|(_, task)| task.request.key()).collect();
        let sources = Digest::of_parts([self.scope, Digest::of_parts(sources)]);
        let waiting = self.fetcher.in_flight.acquire(sources, &self.access.caller);
        let mut permit = waiting.instrument(info_span!("queue")).await?;
        self.adopt(&permit.shared);
        let open: Vec<usize> = self.open_tasks().map(|(index, _)| index).collect();
        // A commit that came from this Agent's lock says nothing of where the branch is now.
        let unpinned: Vec<usize> =
            open.iter().copied().filter(|index| self.tasks[*index].locked.is_none()).collect();

        let (fetched, route) = self.fetch().await;
        if let Err(failure) = fetched {
            for task in &mut self.tasks {
                task.outcome.get_or_insert_with(|| Err(failure.clone()));
            }
        }
        if self.has_passed_over_store {
            self.fall_back_on_shared_store().await;
        }
        if !route.hops.is_empty() {
            self.share(&open, &unpinned, &route, &mut permit.shared);
        }
        Ok(())
    }

    fn open_tasks(&self) -> impl Iterator<Item = (usize, &Task<'a>)> {
        self.tasks.iter().enumerate().filter(|(_, task)| task.outcome.is_none())
    }

    fn record(&mut self, outcomes: Vec<Outcome>) {
        for (task, outcome) in outcomes {
            self.tasks[task].outcome = Some(outcome);
        }
    }

    /// Takes over what was learned while this job waited for its permit.
    fn adopt(&mut self, shared: &SharedResults) {
        for index in 0..self.tasks.len() {
            let source = &self.tasks[index].request.source;
            let locked = self.if_current(shared.pins.get(&source.revision));
            let failure = self.if_current(shared.failures.get(&source.key()));
            let task = &mut self.tasks[index];
            task.locked = task.locked.take().or(locked);
            task.outcome = task.outcome.take().or(failure.map(Err));
        }
    }

    /// Nobody takes over what they couldn't have learned themselves.
    fn if_current<T: Clone>(&self, result: Option<&SharedResult<T>>) -> Option<T> {
        let SharedResult { value, when, route } = result?;
        let is_allowed = route.check(&self.policy, &self.access.rules).is_ok();
        (*when > self.started && is_allowed).then(|| value.clone())
    }

    /// Leaves for those who wait where branches stand, and which fetches failed for now.
    fn share(&self, open: &[usize], unpinned: &[usize], route: &Route, shared: &mut SharedResults) {
        let when = Instant::now();
        for Task { request, locked, .. } in unpinned.iter().map(|index| &self.tasks[*index]) {
            if let Some(locked) = locked {
                let result = SharedResult { value: locked.clone(), when, route: route.clone() };
                shared.pins.insert(request.source.revision.clone(), result);
            }
        }
        for Task { request, outcome, .. } in open.iter().map(|index| &self.tasks[*index]) {
            if let Some(Err(failure)) = outcome
                && failure.is_transient()
            {
                let result = SharedResult { value: failure.clone(), when, route: route.clone() };
                shared.failures.insert(request.source.key(), result);
            }
        }
    }

    /// The open tasks whose pin is known, by pin.
    fn wanted(&self) -> BTreeMap<Pin, Vec<Wanted>> {
        let mut by_pin: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (task, Task { request, locked, .. }) in self.open_tasks() {
            let Some(Locked { pin, path }) = locked else { continue };
            let is_browsed = matches!(request.source.revision, Revision::Browsed(_));
            let path = if is_browsed { path } else { &request.source.path };
            let kind = match &request.want {
                Want::Skills if request.is_filtered() => "some Skills",
                Want::Skills => "Skills",
                // Which entries are beside a marketplace depends on the ref that it is asked by.
                Want::Plugins | Want::Named(_) => &request.key(),
                Want::Listed(_) => "listed",
                Want::Markdown(_) => "Markdown",
            };
            let taken = [request.plugin_name().unwrap_or_default(), path.as_str()];
            let key = EntryKey {
                scope: self.scope,
                at_any_pin: Digest::of_parts([self.scope, Digest::of_parts(taken)]),
                at_pin: Digest::of_parts([
                    self.scope,
                    Digest::of_parts([pin.as_str(), kind, path.as_str()]),
                ]),
            };
            let selection = Selection::new(request, path.clone());
            by_pin.entry(pin.clone()).or_default().push(Wanted { task, key, selection });
        }
        by_pin
    }

    /// Takes what this machine's cache has, and then what the fleet's has.
    async fn read_caches(&mut self) -> Result<(), Failure> {
        self.read_cache(FetchedFrom::Cache).await?;
        if self.destination.cache.is_shared_store_paused() {
            self.has_passed_over_store = true;
            return Ok(());
        }
        self.read_shared_store().await
    }

    /// A store that was passed over is the last hope of the sources that their host didn't give.
    async fn fall_back_on_shared_store(&mut self) {
        let mut failed = Vec::new();
        for (index, task) in self.tasks.iter_mut().enumerate() {
            failed.extend(task.outcome.take_if(|outcome| outcome.is_err()).map(|it| (index, it)));
        }
        // If this fails too, what the host said is the better explanation.
        let _ = self.read_shared_store().await;
        for (index, failure) in failed {
            self.tasks[index].outcome.get_or_insert(failure);
        }
    }

    async fn read_shared_store(&mut self) -> Result<(), Failure> {
        /// Entries that are downloaded at once.
        const DOWNLOADS: usize = 8;
        let cache = &self.destination.cache;
        let downloads: Vec<_> = self
            .wanted()
            .into_values()
            .flatten()
            .map(|wanted| cache.download(wanted.key))
            .collect();
        let found: Vec<bool> = stream::iter(downloads).buffer_unordered(DOWNLOADS).collect().await;
        if found.contains(&true) {
            self.read_cache(FetchedFrom::SharedStore).await?;
        }
        Ok(())
    }

    /// What was fetched is in the shared store before the job ends, so that another machine which
    /// hears of its pin finds it there.
    async fn share_with_fleet(&self) {
        const UPLOADS: usize = 8;
        let Destination { cache, budget, .. } = &self.destination;
        if self.access.offline || budget.check().is_err() {
            return;
        }
        let mut uploads = Vec::new();
        for Task { outcome, from, .. } in &self.tasks {
            match (outcome, from) {
                (Some(Ok(bundle)), FetchedFrom::Host) => uploads.push(cache.upload(bundle)),
                (Some(Ok(bundle)), _) => cache.upload_later(bundle),
                _ => {}
            }
        }
        stream::iter(uploads).buffer_unordered(UPLOADS).collect::<()>().await;
    }

    async fn read_cache(&mut self, from: FetchedFrom) -> Result<(), Failure> {
        let Destination { cache, budget, .. } = self.destination.clone();
        let wanted = self.wanted();
        let policy = self.policy.clone();
        let rules = self.access.rules.clone();
        let offline = self.access.offline;
        let read = move || {
            let mut outcomes = Vec::new();
            for Wanted { task, key, .. } in wanted.into_values().flatten() {
                budget.check()?;
                let Some(bundle) = cache.get(key.at_pin) else { continue };
                match bundle.index.route.check(&policy, &rules) {
                    Ok(()) => outcomes.push((task, bundle.charge(&budget).map(|()| bundle))),
                    Err(refusal) if offline => outcomes.push((task, Err(refusal))),
                    // The host may have moved since. A connection of this caller's own decides.
                    Err(_) => {}
                }
            }
            Ok(outcomes)
        };
        let outcomes = unblock(read).await?;
        outcomes.iter().for_each(|(task, _)| self.tasks[*task].from = from);
        self.record(outcomes);
        Ok(())
    }

    /// Gives each open task its outcome, or fails for all that are left.
    async fn fetch(&mut self) -> (Result<(), Failure>, Route) {
        let Fetcher { dialer, timeouts, object_memory, .. } = self.fetcher;
        let client = Client::new(dialer.clone(), self.policy.clone());
        let rules = self.access.rules.clone();
        let mut http =
            Http::new(client, self.url.clone(), self.credential.clone(), rules, timeouts.idle);
        if self.tasks.iter().all(|task| task.request.source.is_archive()) {
            return (self.fetch_archive(&mut http).await, http.route());
        }
        let Destination { cache, budget, .. } = self.destination.clone();
        let objects = Objects::new(cache, object_memory.clone(), budget);
        let mut session = Session::new(Transport::new(http, self.url.clone()), objects);
        (self.fetch_commits(&mut session).await, session.route())
    }

    async fn fetch_archive(&mut self, http: &mut Http) -> Result<(), Failure> {
        self.read_caches().await?;
        if self.open_tasks().next().is_none() {
            return Ok(());
        }
        let packed = download::download(http, self.url, &self.destination.cache)
            .instrument(info_span!("download"))
            .await?;
        for task in self.tasks.iter_mut().filter(|task| task.outcome.is_none()) {
            match Locked::at_digest(&packed.digest, task.locked.take()) {
                Ok(locked) => task.locked = Some(locked),
                Err(failure) => task.outcome = Some(Err(failure)),
            }
        }
        self.read_cache(FetchedFrom::Host).await?;
        let Some((_, wanted)) = self.wanted().pop_first() else { return Ok(()) };
        let destination = self.destination.clone();
        let route = http.route();
        let store = move || {
            let archive = packed.unpack(&destination.cache, &destination.budget)?;
            let root_for =
                |selection: &Selection| archive.root_for(&selection.want, &selection.path);
            destination.store(&archive, root_for, wanted, &route)
        };
        self.record(unblock(store).await?.done);
        Ok(())
    }

    async fn fetch_commits(&mut self, session: &mut Session) -> Result<(), Failure> {
        self.destination.budget.check()?;
        self.resolve_revisions(session).await?;
        self.read_caches().await?;
        for (pin, wanted) in self.wanted() {
            let outcomes = commit::fetch(session, &pin, wanted, &self.destination).await;
            self.record(outcomes);
        }
        Ok(())
    }

    /// Asks where the branches and tags stand that no lock holds.
    async fn resolve_revisions(&mut self, session: &mut Session) -> Result<(), Failure> {
        let is_unresolved = |task: &Task<'_>| task.outcome.is_none() && task.locked.is_none();
        let unresolved = self.tasks.iter().filter(|task| is_unresolved(task));
        let revisions: BTreeSet<&Revision> =
            unresolved.map(|task| &task.request.source.revision).collect();
        if revisions.is_empty() {
            return Ok(());
        }
        let refs = session.list(revisions).instrument(info_span!("refs")).await?;
        let commit_of = |name: &str| refs.commit_of(name);
        for task in self.tasks.iter_mut().filter(|task| is_unresolved(task)) {
            match git::resolve(&task.request.source.revision, &commit_of) {
                Ok(locked) => task.locked = Some(locked),
                Err(failure) => task.outcome = Some(Err(failure)),
            }
        }
        Ok(())
    }
}
