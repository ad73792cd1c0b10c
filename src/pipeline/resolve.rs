//! The second stage: fetches an Agent's sources, and reads them as Skills, plugins and other parts.

use std::collections::BTreeSet;
use std::sync::Arc;

use astrabox_core::agent::{Agent, Listed, Plugin, Skill};
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics};
use astrabox_core::internal::{FetchedContent, SourceRequest, Want, suggest};
use astrabox_core::net::{Endpoint, Repository, Source};
use astrabox_core::program::Declaration;
use astrabox_egress::{Egress, Purpose};
use astrabox_skills::Lock;
use astrabox_skills::internal::{
    Access, Fetched, UsedCredential, read_parts, read_plugins, read_skills,
};
use tracing::{Instrument, info_span};

use super::AstraBox;
use super::check::Wanted;
use crate::Context;

/// What is known of an Agent's sources.
#[derive(Default)]
pub(super) struct Sources {
    /// What they hold. Empty if they were only checked.
    pub content: FetchedContent,
    /// The hosts that they are fetched from.
    pub egress: Egress,
    /// Where each stood.
    pub lock: Lock,
    /// The git credentials that they were read with.
    pub credentials: Vec<UsedCredential>,
}

/// One source, and what it holds.
pub(super) struct ReadSource {
    pub fetched: Fetched,
    pub content: FetchedContent,
}

/// Checks that each source may be fetched, and fetches nothing.
pub(super) async fn check_sources(
    astrabox: &AstraBox,
    wanted: &Wanted<'_>,
    context: &Context,
) -> (Sources, Diagnostics) {
    let requests = &wanted.extensions.sources;
    let results = astrabox.fetcher.check(requests, &access(astrabox, wanted, context)).await;
    let mut problems: Diagnostics = results.into_iter().filter_map(Result::err).collect();
    problems.extend(wanted.extensions.check_renamed_skills(wanted.declaration()));
    let mut sources = Sources::default();
    for request in requests {
        sources.add_repository_host(request);
    }
    (sources, problems)
}

/// Fetches each source, or takes it from the cache, and reads it.
pub(super) async fn fetch_sources(
    astrabox: &AstraBox,
    wanted: &Wanted<'_>,
    context: &Context,
) -> (Sources, Diagnostics) {
    let access = access(astrabox, wanted, context);
    let (read, mut problems) = read(astrabox, wanted, &wanted.extensions.sources, &access).await;
    (Sources::join(read, &wanted.agent, &mut problems), problems)
}

/// Fetches and reads some of an Agent's sources, and those that their marketplaces lead to.
pub(super) async fn read(
    astrabox: &AstraBox,
    wanted: &Wanted<'_>,
    requests: &[SourceRequest],
    access: &Access,
) -> (Vec<ReadSource>, Diagnostics) {
    let program = wanted.declaration().cloned();
    let (fetched, mut problems) = astrabox.fetcher.fetch(requests, access).await;
    let read_all = move || {
        let read_one = |fetched| ReadSource::new(fetched, program.as_ref(), &mut problems);
        (fetched.into_iter().map(read_one).collect(), problems)
    };
    match tokio::task::spawn_blocking(read_all).instrument(info_span!("read")).await {
        Ok((read, problems)) => (read, point_to_lock(problems, requests, &access.lock)),
        Err(panic) => (Vec::new(), Diagnostic::internal(panic).into()),
    }
}

/// What a source lacks may be there on its branch, where its owner will look.
fn point_to_lock(problems: Diagnostics, requests: &[SourceRequest], lock: &Lock) -> Diagnostics {
    let point = |problem: Diagnostic| {
        let is_about_content = matches!(
            problem.code,
            Code::SourceNotFound | Code::SkillInvalid | Code::PackageInvalid | Code::PartInvalid
        );
        let is_held = |request: &SourceRequest| {
            request.origin == problem.path
                && request.source.revision.pin().is_none()
                && lock.holds(request)
        };
        if !is_about_content || !requests.iter().any(is_held) {
            return problem;
        }
        let note = format!(
            "it is read where the lock has it, and `astrabox update` of `{}` moves that",
            problem.path
        );
        problem.with_note(&note)
    };
    problems.into_iter().map(point).collect()
}

pub(super) fn access(astrabox: &AstraBox, wanted: &Wanted<'_>, context: &Context) -> Access {
    let sources = wanted.extensions.sources.iter();
    let fetched = sources.map(|request| request.source.repository.identity());
    let cloned = wanted.agent.repositories.iter().map(|entry| entry.value.repository().identity());
    Access {
        policy: context.policy(),
        vault: astrabox.vault.clone(),
        caller: context.target.caller.clone(),
        rules: context.target.profile.sources.clone(),
        named: Arc::new(fetched.chain(cloned).collect()),
        lock: Arc::new(context.pool_lock.clone().with(&context.lock)),
        is_lock_complete: context.is_locked,
        offline: context.offline,
        recorder: astrabox.recorder(context),
    }
}

/// Refuses an entry of a package's `config` for a plugin that the package doesn't have.
fn check_configured_plugins(agent: &Agent, plugins: &[Plugin]) -> Diagnostics {
    let mut problems = Diagnostics::new();
    for Listed { value: package, pointer } in &agent.packages {
        let named = package.plugins.iter().map(|name| &name.pointer);
        let origins: BTreeSet<_> = named.chain([pointer]).collect();
        let own = plugins.iter().filter(|plugin| origins.contains(&plugin.origin));
        let names: BTreeSet<&str> = own.flat_map(Plugin::names).collect();
        for name in package.config.keys().filter(|name| !names.contains(name.as_str())) {
            let at = pointer.join("config").join(name);
            let help = suggest(name.as_str(), names.iter().copied());
            let message = "the package has no such plugin";
            problems.push(Diagnostic::error(Code::InvalidRequest, &at, message, help));
        }
    }
    problems
}

impl ReadSource {
    /// This blocks, as it reads manifests and each SKILL.md.
    fn new(fetched: Fetched, program: Option<&Declaration>, problems: &mut Diagnostics) -> Self {
        let mut content = FetchedContent::default();
        match fetched.request().want {
            Want::Skills => content.skills = read_skills(&fetched, program, problems),
            Want::Markdown(kind) => {
                content.parts = read_parts(&fetched, kind, problems);
                let origin = &fetched.request().origin;
                content.part_pins.extend(fetched.pin().map(|pin| (origin.clone(), pin.clone())));
            }
            Want::Plugins | Want::Named(_) | Want::Listed(_) => {
                content.plugins = read_plugins(&fetched, program, problems);
            }
        }
        Self { fetched, content }
    }
}

impl Sources {
    /// `problems` are those of reading them.
    pub(super) fn join(read: Vec<ReadSource>, agent: &Agent, problems: &mut Diagnostics) -> Self {
        let source_key = |skill: &Skill| skill.source.as_ref().map(Source::key);
        let renaming = read.iter().filter(|source| source.fetched.request().rename.is_some());
        let renamed: BTreeSet<_> =
            renaming.flat_map(|source| &source.content.skills).map(source_key).collect();

        let mut sources = Self::default();
        for ReadSource { fetched, mut content } in read {
            // Renaming one Skill of a folder takes it out of the folder, which settles a clash.
            if content.skills.len() > 1 {
                content.skills.retain(|skill| !renamed.contains(&source_key(skill)));
            }
            sources.record(&fetched);
            sources.content.extend(content);
        }
        if !problems.has_errors() {
            problems.extend(check_configured_plugins(agent, &sources.content.plugins));
        }
        sources
    }

    /// Records a source's pin, and its hosts with those that it redirects to.
    fn record(&mut self, fetched: &Fetched) {
        let request = fetched.request();
        self.lock.record(fetched);
        if let Some(used) = fetched.credential().filter(|used| !self.credentials.contains(used)) {
            self.credentials.push(used.clone());
        }
        self.add_repository_host(request);
        for hop in fetched.hops() {
            let endpoint = Endpoint { host: hop.host.clone(), port: hop.port };
            self.egress.add(&endpoint, Purpose::Fetch, &request.origin, request.trust);
        }
    }

    fn add_repository_host(&mut self, request: &SourceRequest) {
        if let Repository::Remote(url) = &request.source.repository {
            self.egress.add(url.endpoint(), Purpose::Fetch, &request.origin, request.trust);
        }
    }
}
