//! A conversation with one repository.
//!
//! It starts as if the server were git, which saves a round trip. After a failure it asks what the
//! server offers. It asks for more than it needs only where that answer, or the server's refusal of
//! an object, shows that a capability is missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use astrabox_core::diagnostic::Code;
use astrabox_core::net::Revision;
use git2::Oid;
use parking_lot::Mutex;

use super::Earlier;
use super::objects::Objects;
use super::pack::PackScope;
use super::refs::{BRANCHES, Refs, TAGS, candidates};
use super::reply::{self, Advertisement};
use super::request::{Depth, GitRequest, Version};
use super::store::ObjectStore;
use super::transport::Transport;
use crate::failure::Failure;
use crate::source::http::{Retries, Route};

pub(crate) struct Session {
    transport: Transport,
    /// `None` until a failure makes us ask: asking costs a round trip.
    server: Option<Advertisement>,
    /// Shared with the one thread at a time that parses or walks them.
    objects: Arc<Mutex<Objects>>,
}

impl Session {
    pub(crate) fn new(transport: Transport, objects: Objects) -> Self {
        Self { transport, server: None, objects: Arc::new(Mutex::new(objects)) }
    }

    pub(crate) fn route(&self) -> Route {
        self.transport.route()
    }

    /// Lends the objects so far to work that blocks.
    pub(crate) async fn with_objects<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Objects) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let objects = self.objects.clone();
        crate::unblock(move || work(&mut objects.lock())).await
    }

    /// Whether the server sent a file that was too large to keep.
    pub(crate) fn has_skipped_a_file(&self) -> bool {
        self.objects.lock().skipped
    }

    /// The refs that these revisions may mean.
    pub(crate) async fn list(&mut self, revisions: BTreeSet<&Revision>) -> Result<Refs, Failure> {
        let names = revisions.into_iter().flat_map(candidates).map(|candidate| candidate.name);
        let names = names.collect();
        self.list_refs(names).await
    }

    /// Fetches a commit and its trees, and as little else as the server allows.
    pub(crate) async fn fetch_trees(
        &mut self,
        commit: Oid,
        earlier: Option<Earlier>,
    ) -> Result<(), Failure> {
        if self.server.is_none() {
            let fetched = match earlier {
                Some(earlier) => self.fetch_changes(commit, earlier).await,
                None => self.fetch(&[commit], Depth::Trees).await,
            };
            match fetched {
                Ok(()) => {
                    self.server = Some(Advertisement::like_git());
                    return Ok(());
                }
                Err(failure) => self.discover_after(failure).await?,
            }
        }
        let filters = self
            .server
            .as_ref()
            .is_some_and(|server| server.offers("filter") && server.serves_by_id());
        self.fetch_commit(commit, if filters { Depth::Trees } else { Depth::Commit }).await
    }

    /// Fetches some of a commit's blobs, and some of its trees with all that is in them.
    pub(crate) async fn fetch_objects(&mut self, commit: Oid, ids: &[Oid]) -> Result<(), Failure> {
        match self.fetch(ids, Depth::Objects).await {
            // Not every server that filters also serves an object that no ref names.
            Err(Failure::NotServed(_)) => self.fetch_commit(commit, Depth::Commit).await,
            result => result,
        }
    }

    /// Where many files have changed, it gives up on taking them unasked.
    async fn fetch_changes(&mut self, commit: Oid, earlier: Earlier) -> Result<(), Failure> {
        match self.fetch(&[commit], Depth::Changes(earlier)).await {
            Err(Failure::Other(Code::LimitExceeded, _)) if earlier.wants_many_files => {
                let only_trees = Earlier { wants_many_files: false, ..earlier };
                self.fetch(&[commit], Depth::Changes(only_trees)).await
            }
            result => result,
        }
    }

    /// The refs whose names start with one of these, and perhaps others.
    async fn list_refs(&mut self, prefixes: BTreeSet<String>) -> Result<Refs, Failure> {
        loop {
            if let Some(server) = &self.server
                && server.version == Version::Original
            {
                return Ok(server.refs.clone());
            }
            let request = GitRequest::list_refs(prefixes.iter());
            match self.transport.exchange(&request, self.retries(), reply::listed_refs).await {
                Ok(refs) => return Ok(refs),
                Err(failure) => self.discover_after(failure).await?,
            }
        }
    }

    /// A server that doesn't serve this commit by its id is asked for its whole history.
    async fn fetch_commit(&mut self, commit: Oid, depth: Depth) -> Result<(), Failure> {
        let server =
            self.server.as_ref().ok_or_else(|| Failure::internal("the server is not known"))?;
        let serves_every_commit = server.serves_every_commit();
        if let Some(want) = server.refs.tip_at(commit).or(server.serves_by_id().then_some(commit)) {
            match self.fetch(&[want], depth).await {
                // These are git's words. JGit refuses, in others, commits that it does have.
                Err(Failure::NotServed(why))
                    if serves_every_commit && why.contains("not our ref") =>
                {
                    return Err(no_commit(commit));
                }
                Err(Failure::NotServed(_)) => {}
                result => return result,
            }
        }
        let refs = self.list_refs([BRANCHES, TAGS].map(str::to_owned).into()).await?;
        let tips = refs.branches_and_tags();
        if !tips.is_empty() {
            self.fetch(&tips, Depth::History).await?;
        }
        if self.objects.lock().has(commit) { Ok(()) } else { Err(no_commit(commit)) }
    }

    /// A server that knows nothing of version 2 may break at such a request, and would again.
    fn retries(&self) -> Retries {
        if self.server.is_some() { Retries::ALL } else { Retries::IF_BUSY }
    }

    async fn fetch(&mut self, wants: &[Oid], depth: Depth) -> Result<(), Failure> {
        tracing::debug!(wants = wants.len(), ?depth, "asking for a pack");
        let request = GitRequest::fetch(wants, depth, self.server.as_ref());
        let scope = match depth {
            Depth::Changes(Earlier { wants_many_files: true, .. }) => PackScope::Speculative,
            Depth::Objects | Depth::Changes(_) | Depth::Trees => PackScope::OnlyWanted,
            Depth::Commit | Depth::History => PackScope::Unfiltered,
        };
        let objects = self.objects.clone();
        let read = move |reply| reply::pack(reply, &mut objects.lock(), scope);
        self.transport.exchange(&request, self.retries(), read).await
    }

    /// Asks what the server offers, if that may explain the failure. Otherwise returns the failure.
    async fn discover_after(&mut self, failure: Failure) -> Result<(), Failure> {
        let may_be_explained = matches!(
            failure,
            Failure::Protocol(_)
                | Failure::Broken(_)
                | Failure::NotServed(_)
                | Failure::Other(Code::SourceNotFound | Code::SourceRefused, _)
        );
        if self.server.is_some() || !may_be_explained {
            return Err(failure);
        }
        let server = self
            .transport
            .exchange(&GitRequest::Discovery, Retries::ALL, reply::advertisement)
            .await?;
        self.server = Some(server);
        Ok(())
    }
}

fn no_commit(id: Oid) -> Failure {
    let help = "check the id, and that the commit is pushed";
    Failure::not_found(format!("the repository has no commit {id}"), help)
}
