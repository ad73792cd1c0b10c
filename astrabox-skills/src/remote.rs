//! Gets all that one Agent wants of one remote repository: from the cache, from someone else's
//! fetch, or by a fetch of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use astrabox_core::{CommitId, Digest, GitCredential, HttpUrl, RelPath, Revision};
use astrabox_egress::{Client, Hop, Policy};
use git2::Oid;

use crate::bundle::Bundle;
use crate::failure::Failure;
use crate::git::{Objects, Session, Transport, root_tree};
use crate::lock::Pin;
use crate::select::Selection;
use crate::{Access, Cache, Fetched, Fetcher, Request, Want, unblock};

/// One turn at a time for each repository and credential.
#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<News>>>>);

/// What a turn learned that isn't in the cache, for those who were waiting by then.
#[derive(Default)]
struct News {
    pins: HashMap<Revision, Told<Pin>>,
    failures: HashMap<String, Told<Failure>>,
}

struct Told<T> {
    what: T,
    when: Instant,
    hops: Vec<Hop>,
}

impl Flights {
    fn join(&self, key: Digest) -> Arc<tokio::sync::Mutex<News>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, each| each.strong_count() > 0);
        let flight = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&flight));
        flight
    }
}

pub(crate) struct Job<'a> {
    fetcher: &'a Fetcher,
    url: &'a HttpUrl,
    policy: Policy,
    credential: Option<GitCredential>,
    offline: bool,
    /// The repository and the credential: the part that every key of this job shares.
    scope: Digest,
    started: Instant,
    tasks: Vec<Task<'a>>,
}

struct Task<'a> {
    request: &'a Request,
    pin: Option<Pin>,
    outcome: Option<Result<Arc<Bundle>, Failure>>,
}

impl Task<'_> {
    /// Ends the task, unless it has ended already.
    fn fail(&mut self, failure: &Failure) {
        self.outcome.get_or_insert_with(|| Err(failure.clone()));
    }
}

/// A task as the work that blocks needs it.
#[derive(Clone)]
struct Wanted {
    task: usize,
    key: Digest,
    want: Want,
    path: RelPath,
}

impl<'a> Job<'a> {
    pub(crate) async fn start(
        fetcher: &'a Fetcher,
        url: &'a HttpUrl,
        requests: &[&'a Request],
        access: Access<'_>,
        credential: Option<GitCredential>,
    ) -> Result<Self, Failure> {
        let started = Instant::now();
        let (cache, secret) = (fetcher.cache.clone(), credential.clone());
        let disguised = match secret {
            None => cache.disguise(None)?,
            Some(secret) => unblock(move || Ok(cache.disguise(Some(&secret))?)).await?,
        };
        let scope = Digest::of_parts([
            requests[0].source.repository.identity().as_bytes(),
            disguised.as_ref(),
        ]);
        let tasks = requests.iter().map(|&request| Task {
            request,
            pin: access.lock.pin(&request.source),
            outcome: None,
        });
        let (policy, offline) = (requests[0].policy(access.policy), access.offline);
        Ok(Self {
            fetcher,
            url,
            policy,
            credential,
            offline,
            scope,
            started,
            tasks: tasks.collect(),
        })
    }

    pub(crate) async fn finish(mut self) -> Vec<Result<Fetched, Failure>> {
        let limit = self.fetcher.total_timeout;
        let late = |_| Err(Failure::transient(format!("the fetch timed out after {limit:?}")));
        let rest = tokio::time::timeout(limit, self.run()).await.unwrap_or_else(late);
        let rest = rest.err().unwrap_or_else(|| {
            Failure::lasting(
                "it is not in the cache, and the network is turned off",
                "prepare once online, and keep the lock",
            )
        });
        let fetched = |Task { request, pin, outcome }: Task<'_>| {
            let bundle = outcome.unwrap_or_else(|| Err(rest.clone()))?;
            let (roots, hops) = (bundle.index.roots.clone(), bundle.index.hops.clone());
            Ok(Fetched { request: request.clone(), files: bundle.files(), roots, pin, hops })
        };
        self.tasks.into_iter().map(fetched).collect()
    }

    async fn run(&mut self) -> Result<(), Failure> {
        self.read_cache().await?;
        if self.offline || self.open().next().is_none() {
            return Ok(());
        }
        let flight = self.fetcher.flights.join(self.scope);
        let mut news = flight.lock().await;
        self.hear(&news);
        let cache = self.fetcher.cache.clone();
        let spill_in = unblock(move || Ok(cache.directory()?.to_owned())).await?;
        let client = Client::new(self.fetcher.dialer.clone(), self.policy.clone());
        let transport = Transport::new(
            client,
            self.url.clone(),
            self.credential.as_ref(),
            self.fetcher.idle_timeout,
        );
        let mut session = Session::new(transport, spill_in);
        let ours: Vec<(usize, bool)> =
            self.open().map(|(index, task)| (index, task.pin.is_none())).collect();
        if let Err(failure) = self.fetch(&mut session).await {
            self.tasks.iter_mut().for_each(|task| task.fail(&failure));
        }
        let (when, hops) = (Instant::now(), session.hops());
        for (index, asked) in ours.into_iter().filter(|_| !hops.is_empty()) {
            let Task { request, pin, outcome } = &self.tasks[index];
            // A commit that came from this Agent's lock says nothing of where the branch is now.
            let pin = pin.clone().filter(|_| asked);
            news.pins.extend(pin.map(|what| {
                (request.source.revision.clone(), Told { what, when, hops: hops.clone() })
            }));
            if let Some(Err(what @ Failure::Unavailable { retry: true, .. })) = outcome {
                news.failures.insert(
                    request.source.key(),
                    Told { what: what.clone(), when, hops: hops.clone() },
                );
            }
        }
        Ok(())
    }

    fn open(&self) -> impl Iterator<Item = (usize, &Task<'a>)> {
        self.tasks.iter().enumerate().filter(|(_, task)| task.outcome.is_none())
    }

    /// Whether this caller could have made these connections.
    fn admits(&self, hops: &[Hop]) -> Result<(), Failure> {
        hops.iter().try_for_each(|hop| self.policy.admit_dial(hop)).map_err(Failure::Refused)
    }

    /// Takes over what was learned while this job waited.
    fn hear(&mut self, news: &News) {
        for index in 0..self.tasks.len() {
            let source = &self.tasks[index].request.source;
            let fresh =
                |when: Instant, hops: &[Hop]| when > self.started && self.admits(hops).is_ok();
            let pin = news.pins.get(&source.revision).filter(|told| fresh(told.when, &told.hops));
            let failure =
                news.failures.get(&source.key()).filter(|told| fresh(told.when, &told.hops));
            let task = &mut self.tasks[index];
            task.pin = task.pin.take().or(pin.map(|told| told.what.clone()));
            task.outcome = task.outcome.take().or(failure.map(|told| Err(told.what.clone())));
        }
    }

    /// The open tasks whose commit is known, by commit.
    fn wanted(&self) -> BTreeMap<CommitId, Vec<Wanted>> {
        let mut commits: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (task, Task { request, pin, .. }) in self.open() {
            let Some(pin) = pin else { continue };
            let browsed = matches!(request.source.revision, Revision::Browsed(_));
            let path = if browsed { pin.path.clone() } else { request.source.path.clone() };
            let kind =
                if let Want::Plugins(kind) = request.want { kind.as_str() } else { "skills" };
            let key = Digest::of_parts([
                &self.scope.to_string(),
                pin.commit.as_str(),
                kind,
                path.as_str(),
            ]);
            commits.entry(pin.commit.clone()).or_default().push(Wanted {
                task,
                key,
                want: request.want,
                path,
            });
        }
        commits
    }

    async fn read_cache(&mut self) -> Result<(), Failure> {
        let (cache, wanted) = (self.fetcher.cache.clone(), self.wanted());
        let hits = unblock(move || {
            Ok(Vec::from_iter(
                wanted
                    .into_values()
                    .flatten()
                    .filter_map(|each| Some((each.task, cache.get(each.key)?))),
            ))
        });
        for (task, bundle) in hits.await? {
            // The host may have moved since. Online, a connection of this caller's own decides.
            let admitted = self.admits(&bundle.index.hops).map(|()| bundle);
            self.tasks[task].outcome =
                Some(admitted).filter(|admitted| admitted.is_ok() || self.offline);
        }
        Ok(())
    }

    async fn fetch(&mut self, session: &mut Session) -> Result<(), Failure> {
        let unpinned: BTreeSet<&Revision> = self
            .open()
            .filter(|(_, task)| task.pin.is_none())
            .map(|(_, task)| &task.request.source.revision)
            .collect();
        if !unpinned.is_empty() {
            let refs = session.list(unpinned).await?;
            for task in
                self.tasks.iter_mut().filter(|task| task.outcome.is_none() && task.pin.is_none())
            {
                match Pin::resolve(&task.request.source.revision, &|name| {
                    refs.0.get(name).map(|each| each.peeled)
                }) {
                    Ok(pin) => task.pin = Some(pin),
                    Err(failure) => task.outcome = Some(Err(failure)),
                }
            }
        }
        self.read_cache().await?;
        for wanted in self.wanted().into_values() {
            let commit =
                self.tasks[wanted[0].task].pin.as_ref().map_or(Ok(Oid::ZERO_SHA1), Pin::id)?;
            if let Err(failure) = self.fetch_commit(session, commit, wanted.clone()).await {
                wanted.iter().for_each(|each| self.tasks[each.task].fail(&failure));
            }
        }
        Ok(())
    }

    /// One request for the trees and one for what they show to be wanted. Each link out of that
    /// may cost one more.
    async fn fetch_commit(
        &mut self,
        session: &mut Session,
        commit: Oid,
        mut wanted: Vec<Wanted>,
    ) -> Result<(), Failure> {
        session.commit(commit).await?;
        let mut asked = BTreeSet::new();
        for _ in 0..16 {
            let (cache, hops, round) = (self.fetcher.cache.clone(), session.hops(), wanted.clone());
            let step = session
                .with_objects(move |objects| advance(objects, commit, &round, &cache, &hops));
            let Step { done, missing, skipped } = step.await??;
            done.into_iter().for_each(|(task, outcome)| self.tasks[task].outcome = Some(outcome));
            wanted.retain(|each| self.tasks[each.task].outcome.is_none());
            if wanted.is_empty() {
                return Ok(());
            } else if skipped {
                return Err(Failure::limit(format!(
                    "a file is larger than {} MiB",
                    astrabox_core::limits::FILE_BYTES >> 20
                )));
            } else if missing.is_subset(&asked) {
                return Err(Failure::protocol(
                    "it lacks objects that were asked for, or they don't match their ids",
                ));
            }
            session.content(commit, &Vec::from_iter(missing.iter().copied())).await?;
            asked.extend(missing);
        }
        Err(Failure::limit("its links lead through too many other directories"))
    }
}

#[derive(Default)]
struct Step {
    done: Vec<(usize, Result<Arc<Bundle>, Failure>)>,
    missing: BTreeSet<Oid>,
    skipped: bool,
}

/// Stores whatever is complete with these objects, and lists what the rest lacks.
fn advance(
    objects: &Objects,
    commit: Oid,
    wanted: &[Wanted],
    cache: &Cache,
    hops: &[Hop],
) -> Result<Step, Failure> {
    let root = root_tree(objects, commit)?
        .ok_or_else(|| Failure::protocol("it doesn't hold the commit that was asked for"))?;
    let mut step = Step { skipped: objects.skipped, ..Step::default() };
    let mut trees = crate::select::Trees::default();
    for Wanted { task, key, want, path } in wanted {
        match Selection::of(objects, &mut trees, root, *want, path) {
            Ok(selection) if !selection.missing.is_empty() => {
                step.missing.extend(selection.missing)
            }
            selection => step.done.push((
                *task,
                selection.and_then(|each| cache.put(*key, &each, objects, hops.to_vec())),
            )),
        }
    }
    if !step.done.is_empty() {
        cache.keep_within_bound();
    }
    Ok(step)
}
