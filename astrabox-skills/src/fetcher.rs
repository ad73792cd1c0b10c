//! What to fetch, for whom, and what came of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use astrabox_core::{
    Code, Diagnostic, FileTree, GitCredential, Invalid, PackageKind, Pointer, RelPath, Repository,
    Source, Vault,
};
use astrabox_egress::{Dialer, Hop, Policy};
use futures_util::{StreamExt, stream};

use crate::failure::Failure;
use crate::lock::Pin;
use crate::remote::{Flights, Job};
use crate::{Cache, Lock, local, unblock};

/// Fetches sources. Share one: Agents that want the same repository at once wait for one fetch.
pub struct Fetcher {
    pub(crate) dialer: Dialer,
    pub(crate) cache: Cache,
    pub(crate) flights: Flights,
    pub(crate) idle_timeout: Duration,
    pub(crate) total_timeout: Duration,
    local_root: Option<PathBuf>,
}

/// One source to fetch.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where it is.
    pub source: Source,
    /// What to look for there.
    pub want: Want,
    /// The entry of the Agent that names it.
    pub origin: Pointer,
    /// Whether an administrator chose it, so that its host needn't be public.
    pub trusted: bool,
}

/// What to look for in a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// One Skill, or all the Skills in a folder.
    Skills,
    /// One plugin, or all the local plugins of a marketplace.
    Plugins(PackageKind),
}

/// Who fetches, and under which rules.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// What may be dialled. It also guards the cache: nobody reads what they couldn't fetch.
    pub policy: &'a Policy,
    /// Where git credentials come from.
    pub vault: &'a dyn Vault,
    /// Who asks.
    pub caller: &'a str,
    /// Commits to stay at.
    pub lock: &'a Lock,
    /// Whether to fail rather than use the network.
    pub offline: bool,
}

/// The files of one source, for [`read_skills`](crate::read_skills) or
/// [`read_plugins`](crate::read_plugins).
#[derive(Clone, Debug)]
pub struct Fetched {
    pub(crate) request: Request,
    /// By their paths in the repository.
    pub(crate) files: FileTree,
    pub(crate) roots: Vec<RelPath>,
    pub(crate) pin: Option<Pin>,
    pub(crate) hops: Vec<Hop>,
}

impl Fetched {
    /// What was asked for.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The connections that brought it, redirects included, whenever that was.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    /// The name that a Skill or a plugin at this root has by its place.
    pub(crate) fn folder(&self, root: &RelPath) -> String {
        if root.is_root() { self.request.source.repository.name() } else { root.name().to_owned() }
    }
}

impl Request {
    pub(crate) fn policy(&self, policy: &Policy) -> Policy {
        match &self.source.repository {
            Repository::Remote(url) if self.trusted => policy.trusting(url.endpoint().host.clone()),
            _ => policy.clone(),
        }
    }
}

impl Fetcher {
    /// A fetcher that refuses local sources.
    pub fn new(dialer: Dialer, cache: Cache) -> Self {
        let (idle_timeout, total_timeout) = (Duration::from_secs(30), Duration::from_secs(300));
        Self {
            dialer,
            cache,
            flights: Flights::default(),
            idle_timeout,
            total_timeout,
            local_root: None,
        }
    }

    /// Allows local sources inside this directory. Relative ones start there.
    pub fn local_root(self, root: impl Into<PathBuf>) -> Self {
        Self { local_root: Some(root.into()), ..self }
    }

    /// How long a server may be silent, and how long one repository may take in all. The defaults
    /// are 30 seconds and 5 minutes.
    pub fn timeouts(self, idle_timeout: Duration, total_timeout: Duration) -> Self {
        Self { idle_timeout, total_timeout, ..self }
    }

    /// Checks that each source may be fetched, and fetches nothing.
    pub async fn check(
        &self,
        requests: &[Request],
        access: Access<'_>,
    ) -> Vec<Result<(), Diagnostic>> {
        self.by_repository(requests, |group| async move {
            let first = group[0];
            let checked = match &first.source.repository {
                Repository::Local(path) => self.locate(path).await.map(drop),
                Repository::Remote(url) => {
                    match self.dialer.admit(&first.policy(access.policy), url).await {
                        Ok(_) => credential(&first.source.repository, access).await.map(drop),
                        Err(refusal) => Err(Failure::Refused(refusal)),
                    }
                }
            };
            vec![checked; group.len()]
        })
        .await
    }

    /// Fetches the sources, repositories side by side. The results are in the requests' order.
    pub async fn fetch(
        &self,
        requests: &[Request],
        access: Access<'_>,
    ) -> Vec<Result<Fetched, Diagnostic>> {
        self.by_repository(requests, |group| async move {
            let repository = &group[0].source.repository;
            let fetched = async {
                match repository {
                    Repository::Remote(url) => {
                        let credential = credential(repository, access).await?;
                        Ok(Job::start(self, url, &group, access, credential).await?.finish().await)
                    }
                    Repository::Local(path) => {
                        let directory = self.locate(path).await?;
                        let work: Vec<_> = group
                            .iter()
                            .map(|&each| (each.clone(), access.lock.pin(&each.source)))
                            .collect();
                        unblock(move || {
                            Ok(work
                                .into_iter()
                                .map(|(each, pin)| local::read(&directory, &each, pin))
                                .collect())
                        })
                        .await
                    }
                }
            };
            fetched.await.unwrap_or_else(|failure| vec![Err(failure); group.len()])
        })
        .await
    }

    async fn locate(&self, path: &std::path::Path) -> Result<PathBuf, Failure> {
        let (root, path) = (self.local_root.clone(), path.to_owned());
        unblock(move || local::locate(root.as_deref(), &path)).await
    }

    /// Runs `work` once for each repository's requests, of which there is at least one.
    async fn by_repository<'a, T, F: Future<Output = Vec<Result<T, Failure>>>>(
        &self,
        requests: &'a [Request],
        work: impl Fn(Vec<&'a Request>) -> F,
    ) -> Vec<Result<T, Diagnostic>> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, request) in requests.iter().enumerate() {
            groups
                .entry((request.source.repository.identity(), request.trusted))
                .or_default()
                .push(index);
        }
        let mut running = Vec::new();
        for indexes in groups.into_values() {
            let results = work(indexes.iter().map(|index| &requests[*index]).collect());
            running.push(async move { indexes.into_iter().zip(results.await).collect::<Vec<_>>() });
        }
        let done: Vec<Vec<_>> = stream::iter(running).buffer_unordered(16).collect().await;
        let ordered: BTreeMap<usize, _> = done.into_iter().flatten().collect();
        ordered
            .into_iter()
            .map(|(index, result)| {
                result.map_err(|failure| failure.to_diagnostic(&requests[index]))
            })
            .collect()
    }
}

/// The one credential for exactly this repository, if the vault has it.
async fn credential(
    repository: &Repository,
    access: Access<'_>,
) -> Result<Option<GitCredential>, Failure> {
    let all = access.vault.git_credentials(access.caller, repository).await.map_err(|error| {
        Failure::Other(
            Code::VaultUnavailable,
            Invalid::new(format!("the vault failed: {error}"), "try again later"),
        )
    })?;
    let mut matching =
        all.into_iter().filter(|each| each.repository.identity() == repository.identity());
    match (matching.next(), matching.next()) {
        (first, None) => Ok(first),
        _ => Err(Failure::Other(
            Code::CredentialConflict,
            Invalid::new(
                "two git credentials match the repository",
                "keep one of them in the vault",
            ),
        )),
    }
}
