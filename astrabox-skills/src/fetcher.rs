//! Fetches an Agent's sources, each repository once and all side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use astrabox_core::audit::Activity;
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use astrabox_core::internal::{SourceRequest, Storage};
use astrabox_core::limits;
use astrabox_core::net::{Repository, Source};
use astrabox_egress::Dialer;
use futures_util::{StreamExt, stream};
use tracing::{Instrument, info_span};

use crate::access::Access;
use crate::budget::Budget;
use crate::cache::{Bundle, Cache};
use crate::failure::Failure;
use crate::fetched::Fetched;
use crate::source::SourceKind;
use crate::source::git::ObjectMemory;
use crate::source::local::LocalSource;
use crate::source::remote::{Got, InFlight, Job, Refetching};
use crate::used_credential::UsedCredential;
use crate::{marketplace, unblock};

/// How many of one Agent's repositories are worked on at once.
const CONCURRENT_REPOSITORIES: usize = 16;

/// One result for each of a repository's requests, or one failure for them all.
type Results<T> = Result<Vec<Result<T, Failure>>, Failure>;

/// Fetches sources. Cheap to clone. Share one: Agents that want the same sources at once wait
/// for one fetch, and all fetches together stay within bounds on memory and connections.
#[derive(Clone)]
pub struct Fetcher {
    pub(crate) dialer: Dialer,
    pub(crate) cache: Cache,
    pub(crate) in_flight: Arc<InFlight>,
    pub(crate) object_memory: Arc<ObjectMemory>,
    pub(crate) timeouts: Timeouts,
    /// The directory that local sources must be in. Without one they are refused.
    local_root: Option<PathBuf>,
}

/// How long a fetch may take.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a server may be silent.
    pub idle: Duration,
    /// How long one repository may take in all.
    pub total: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { idle: Duration::from_secs(30), total: Duration::from_secs(5 * 60) }
    }
}

impl Fetcher {
    /// A fetcher that allows local sources inside `local_root`, where relative ones also start.
    pub fn new(
        dialer: Dialer,
        cache: Cache,
        local_root: Option<PathBuf>,
        timeouts: Timeouts,
    ) -> Self {
        Self {
            dialer,
            cache,
            in_flight: Arc::default(),
            object_memory: Arc::default(),
            timeouts,
            local_root,
        }
    }

    /// Checks that each source may be fetched, and fetches nothing.
    pub async fn check(
        &self,
        requests: &[SourceRequest],
        access: &Access,
    ) -> Vec<Result<(), Diagnostic>> {
        by_repository(requests, |group| async move {
            self.check_repository(group[0], access).await?;
            Ok(vec![Ok(()); group.len()])
        })
        .await
    }

    /// Fetches one Agent's sources, and then those that their marketplaces lead to. If the sources
    /// are past a limit together, all fail, and none is left in the cache.
    pub async fn fetch(
        &self,
        requests: &[SourceRequest],
        access: &Access,
    ) -> (Vec<Fetched>, Diagnostics) {
        let budget = &Arc::<Budget>::default();
        let mut problems = Diagnostics::new();
        let mut fetched = self.fetch_each(requests, access, budget, &mut problems).await;
        let listed = problems.absorb(marketplace::consult(&mut fetched).await);
        if let Some(listed) = problems.keep(check_count(requests, listed)) {
            let mut more = self.fetch_each(&listed, access, budget, &mut problems).await;
            problems.absorb(marketplace::consult(&mut more).await);
            fetched.extend(more);
        }
        let (Err(excess), Some(request)) = (budget.check(), requests.first()) else {
            return (fetched, problems);
        };

        drop(fetched);
        let added = budget.take_cached();
        // What can't be removed now, a later prune evicts.
        let remove = move || added.iter().for_each(|file| drop(std::fs::remove_file(file)));
        let _ = tokio::task::spawn_blocking(remove).await;
        (Vec::new(), excess.to_diagnostic(request).into())
    }

    async fn fetch_each(
        &self,
        requests: &[SourceRequest],
        access: &Access,
        budget: &Arc<Budget>,
        problems: &mut Diagnostics,
    ) -> Vec<Fetched> {
        let results = by_repository(requests, |group| {
            let span = info_span!("fetch", repository = group[0].source.repository.identity());
            async move { self.fetch_repository(&group, access, budget).await }.instrument(span)
        });
        results.await.into_iter().filter_map(|result| problems.keep(result)).collect()
    }

    /// Fetches some sources of one repository, and reports each.
    async fn fetch_repository(
        &self,
        requests: &[&SourceRequest],
        access: &Access,
        budget: &Arc<Budget>,
    ) -> Results<Fetched> {
        let started = Instant::now();
        let mut with_credential = false;
        let results = async {
            match SourceKind::of(&requests[0].source)? {
                SourceKind::Git(url) | SourceKind::Archive(url) => {
                    let job = Job::start(self, url, requests, access, budget.clone()).await?;
                    with_credential = job.credential().is_some();
                    Ok(self.fetch_remote(job, requests, access, budget).await)
                }
                SourceKind::Local(path) => self.read_local(path, requests, access, budget).await,
            }
        };
        let results = results.await;
        for (index, request) in requests.iter().enumerate() {
            let result = results.as_ref().and_then(|results| results[index].as_ref());
            access.recorder.record(|| Activity::Fetch {
                source: request.key(),
                pin: result.ok().and_then(Fetched::pin).cloned(),
                from: result.ok().map(|fetched| fetched.from),
                with_credential,
                elapsed: started.elapsed(),
                error: result.err().map(|failure| failure.to_diagnostic(request).code),
            });
        }
        results
    }

    /// Fetches one remote source whose entry in the cache was damaged.
    pub(crate) async fn fetch_again(
        &self,
        request: &SourceRequest,
        access: &Access,
    ) -> Result<Arc<Bundle>, Failure> {
        let Repository::Remote(url) = &request.source.repository else {
            return Err(Failure::missing_file());
        };
        let job = Job::start(self, url, &[request], access, Arc::default()).await?;
        Ok(job.finish().await.pop().ok_or_else(Failure::missing_file)??.bundle)
    }

    async fn check_repository(
        &self,
        request: &SourceRequest,
        access: &Access,
    ) -> Result<(), Failure> {
        match SourceKind::of(&request.source)? {
            SourceKind::Git(url) | SourceKind::Archive(url) => {
                access.admit(request, url).await?;
                let policy = access.policy_for(request);
                self.dialer.admit(&policy, url).await.map_err(Failure::Refused)?;
            }
            SourceKind::Local(path) => {
                self.locate(path, &request.source).await?;
            }
        }
        Ok(())
    }

    async fn fetch_remote(
        &self,
        job: Job<'_>,
        requests: &[&SourceRequest],
        access: &Access,
        budget: &Arc<Budget>,
    ) -> Vec<Result<Fetched, Failure>> {
        let repository = &requests[0].source.repository;
        let credential = job.credential().map(|used| UsedCredential::new(repository, used));
        let results = requests.iter().zip(job.finish().await).map(|(request, outcome)| {
            let Got { bundle, locked, from } = outcome?;
            let storage: Arc<dyn Storage> =
                Arc::new(Refetching::new(bundle.clone(), request, &locked, self, access));
            let fetched = Fetched::new(request, &bundle, &storage, Some(locked), from, budget);
            Ok(Fetched { credential: credential.clone(), ..fetched })
        });
        results.collect()
    }

    async fn read_local(
        &self,
        path: &Path,
        requests: &[&SourceRequest],
        access: &Access,
        budget: &Arc<Budget>,
    ) -> Results<Fetched> {
        let source = self.locate(path, &requests[0].source).await?;
        let requests: Vec<SourceRequest> = requests.iter().copied().cloned().collect();
        let access = access.clone();
        let cache = self.cache.clone();
        let budget = budget.clone();
        unblock(move || {
            let mut reader = source.reader(&cache, &budget);
            Ok(requests.iter().map(|request| reader.read(request, &access)).collect())
        })
        .await
    }

    async fn locate(&self, path: &Path, source: &Source) -> Result<LocalSource, Failure> {
        let root = self.local_root.clone();
        let path = path.to_owned();
        let source = source.clone();
        unblock(move || LocalSource::locate(root.as_deref(), &path, &source)).await
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("cache", &self.cache).finish_non_exhaustive()
    }
}

/// Runs `work` once for each repository's requests, of which there is at least one. The results are
/// in the requests' order.
async fn by_repository<'a, T: Clone, F: Future<Output = Results<T>>>(
    requests: &'a [SourceRequest],
    work: impl Fn(Vec<&'a SourceRequest>) -> F,
) -> Vec<Result<T, Diagnostic>> {
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, request) in requests.iter().enumerate() {
        let key =
            (request.source.repository.identity(), request.source.is_archive(), request.trust);
        groups.entry(key).or_default().push(index);
    }
    let mut running = Vec::new();
    for indexes in groups.into_values() {
        let results = work(indexes.iter().map(|index| &requests[*index]).collect());
        running.push(async move { (indexes, results.await) });
    }

    let mut by_index = BTreeMap::new();
    let mut finished = stream::iter(running).buffer_unordered(CONCURRENT_REPOSITORIES);
    while let Some((indexes, results)) = finished.next().await {
        let results = results.unwrap_or_else(|failure| vec![Err(failure); indexes.len()]);
        for (index, result) in indexes.into_iter().zip(results) {
            by_index
                .insert(index, result.map_err(|failure| failure.to_diagnostic(&requests[index])));
        }
    }
    by_index.into_values().collect()
}

/// Passes on the sources that marketplaces lead to, unless they are too many with the Agent's own.
fn check_count(
    own: &[SourceRequest],
    listed: Vec<SourceRequest>,
) -> Result<Vec<SourceRequest>, Diagnostic> {
    let identity = |request: &SourceRequest| request.source.repository.identity();
    let repositories: BTreeSet<String> = own.iter().chain(&listed).map(identity).collect();
    if repositories.len() <= limits::REPOSITORIES && listed.len() <= limits::SKILLS {
        return Ok(listed);
    }
    let message = format!(
        "with its marketplaces' plugins, the Agent has more than {} repositories",
        limits::REPOSITORIES
    );
    Err(Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, "name fewer plugins"))
}
