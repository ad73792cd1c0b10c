//! The changes that give a saved Agent a new version. Each is one compare-and-set, so of two
//! replicas that race, one wins.

use astrabox_core::agent::Agent;
use astrabox_core::audit::{Activity, SaveKind};
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use astrabox_core::document::Document;
use astrabox_skills::Lock;
use serde_json::json;

use super::record::Record;
use super::{Agents, Saved, extension, not_found, store_failed};
use crate::pipeline::Update;
use crate::{Checked, Context};

/// An Agent's newest record.
pub(super) struct Latest {
    pub version: u64,
    pub record: Record,
}

impl Agents {
    /// Checks a document, fetches its sources, and saves it with their pins. `based_on` is the
    /// version that its author started from, or `None` for a new Agent. Returns the new version.
    ///
    /// A source that the version before also had keeps its pin. Only [`update`](Self::update) moves
    /// one.
    pub async fn save(
        &self,
        id: &str,
        based_on: Option<u64>,
        document: &Document,
        context: &Context,
    ) -> Result<(u64, Checked), Diagnostics> {
        let saved = twice_if_overtaken(|| self.try_save(id, based_on, document, context)).await;
        self.record(id, SaveKind::Edit, saved.as_ref().map(|(version, _)| *version), context);
        saved
    }

    async fn try_save(
        &self,
        id: &str,
        based_on: Option<u64>,
        document: &Document,
        context: &Context,
    ) -> Result<(u64, Checked), Diagnostics> {
        let latest = self.latest(id).await?;
        let version = next_version(id, latest.as_ref(), based_on)?;
        let earlier_lock =
            latest.as_ref().map(|latest| latest.record.lock()).transpose()?.unwrap_or_default();
        // An Agent that can't be read any more can still be replaced.
        let others = match latest.map(|latest| latest.record.into_saved(latest.version)) {
            Some(Ok(Saved { agent, lock, .. })) => {
                self.astrabox.pins_of_others(&lock, &agent, context).await
            }
            _ => Lock::default(),
        };
        let context = &context.clone().lock(earlier_lock.with(&context.lock));

        let (agent, problems) = Agent::read(document, context.program.as_deref())?;
        let pinned = self.astrabox.pin(agent, problems, context).await;
        let (checked, lock) = pinned.map_err(|problems| document.locate(problems))?;
        let mut checked = checked.located_in(document);
        let agent = &mut checked.agent;
        if !agent.catalog.is_empty() {
            // So that the same ids in another catalog are never taken for these.
            agent.catalog.provider = self.provider().map(str::to_owned);
        }
        let selected = extension::selected(agent, &self.entries(agent, context).await?);
        let saved = Saved { version, agent: agent.clone(), selected, lock: others.with(&lock) };
        self.put(id, version, &Record::of(&saved)).await?;
        Ok((version, checked))
    }

    /// Moves the named sources, or without names all, to where their refs stand now. If any has
    /// moved, that is a new version. See [`AstraBox::update`](crate::AstraBox::update).
    pub async fn update(
        &self,
        id: &str,
        based_on: u64,
        names: &[&str],
        context: &Context,
    ) -> Result<(Saved, Update), Diagnostics> {
        let updated = twice_if_overtaken(|| self.try_update(id, based_on, names, context)).await;
        let version = updated.as_ref().map(|(saved, _)| saved.version);
        self.record(id, SaveKind::Update, version, context);
        updated
    }

    async fn try_update(
        &self,
        id: &str,
        based_on: u64,
        names: &[&str],
        context: &Context,
    ) -> Result<(Saved, Update), Diagnostics> {
        let latest = self.existing(id).await?;
        let version = next_version(id, Some(&latest), Some(based_on))?;
        let mut saved = latest.record.into_saved(latest.version)?;
        let update = self.astrabox.update(&saved.agent, names, &saved.context(context)).await?;
        let others = self.astrabox.pins_of_others(&saved.lock, &saved.agent, context).await;
        let lock = others.with(&update.lock);
        if lock != saved.lock {
            saved = Saved { version, lock, ..saved };
            self.put(id, version, &Record::of(&saved)).await?;
        }
        Ok((saved, update))
    }

    /// The latest version, with a pin for each of its sources: the one to prepare or to claim with,
    /// under [`Saved::context`].
    ///
    /// A source has none if release 0.1.0 saved the Agent, or if a catalog's entry has changed. It
    /// is then pinned now, as a new version. Of two replicas that do so at once, both get the
    /// winner's.
    pub async fn pinned(&self, id: &str, context: &Context) -> Result<Saved, Diagnostics> {
        loop {
            let Latest { version, record } = self.existing(id).await?;
            let pins_version = record.pins_version.or(Some(version));
            let saved = record.into_saved(version)?;
            let locked = saved.context(context);
            if !self.astrabox.may_lack_pins(&saved.agent, &locked).await {
                return Ok(saved);
            }
            let (_, lock) =
                self.astrabox.pin(saved.agent.clone(), saved.agent.check_rules(), &locked).await?;
            // Another context may bring other default entries, whose pins are to stay.
            let lock = lock.with(&saved.lock);
            if lock == saved.lock {
                return Ok(saved);
            }
            let saved = Saved { version: version.saturating_add(1), lock, ..saved };
            let mut record = Record::of(&saved);
            record.pins_version = pins_version;
            match self.put(id, saved.version, &record).await {
                Err(lost) if lost.code == Code::AgentVersionConflict => {}
                stored => {
                    stored?;
                    self.record(id, SaveKind::Pin, Ok(saved.version), context);
                    return Ok(saved);
                }
            }
        }
    }

    /// Deletes an Agent, unless it has changed since this version. Its id can be used again.
    pub async fn delete(
        &self,
        id: &str,
        based_on: u64,
        context: &Context,
    ) -> Result<(), Diagnostics> {
        let deleted = async {
            let (version, text) =
                self.store.get(id).await.map_err(store_failed)?.ok_or_else(|| not_found(id))?;
            let next = match Record::parse(id, &text) {
                Ok(record) if record.is_deleted() => return Err(not_found(id).into()),
                Ok(record) => next_version(id, Some(&Latest { version, record }), Some(based_on))?,
                // A record that can't be read can still be deleted.
                Err(_) => based_on.saturating_add(1),
            };
            self.put(id, next, &Record::deleted()).await?;
            Ok(next)
        };
        let deleted: Result<u64, Diagnostics> = deleted.await;
        self.record(id, SaveKind::Delete, deleted.as_ref().copied(), context);
        deleted.map(drop)
    }

    async fn latest(&self, id: &str) -> Result<Option<Latest>, Diagnostic> {
        let Some((version, text)) = self.store.get(id).await.map_err(store_failed)? else {
            return Ok(None);
        };
        Ok(Some(Latest { version, record: Record::parse(id, &text)? }))
    }

    pub(super) async fn existing(&self, id: &str) -> Result<Latest, Diagnostic> {
        self.latest(id)
            .await?
            .filter(|latest| !latest.record.is_deleted())
            .ok_or_else(|| not_found(id))
    }

    async fn put(&self, id: &str, version: u64, record: &Record) -> Result<(), Diagnostic> {
        let was_stored =
            self.store.put(id, version, &json!(record).to_string()).await.map_err(store_failed)?;
        if was_stored {
            Ok(())
        } else {
            Err(version_conflict(format!("the Agent `{id}` has just been changed")))
        }
    }

    fn record(
        &self,
        id: &str,
        change: SaveKind,
        outcome: Result<u64, &Diagnostics>,
        context: &Context,
    ) {
        self.astrabox.recorder(context).record(|| Activity::Save {
            agent: id.to_owned(),
            change,
            version: outcome.ok(),
            error: outcome.err().and_then(Diagnostics::first_error_code),
        });
    }
}

/// A change loses its compare-and-set also to a version that only adds pins, which is no conflict.
/// A real one shows again at once.
async fn twice_if_overtaken<T, F>(change: impl Fn() -> F) -> Result<T, Diagnostics>
where
    F: Future<Output = Result<T, Diagnostics>>,
{
    match change().await {
        Err(lost) if lost.first_error_code() == Some(Code::AgentVersionConflict) => change().await,
        outcome => outcome,
    }
}

/// The version that a change gets, if it is based on the latest.
fn next_version(
    id: &str,
    latest: Option<&Latest>,
    based_on: Option<u64>,
) -> Result<u64, Diagnostic> {
    let existing = latest.filter(|latest| !latest.record.is_deleted());
    match (existing, based_on) {
        (None, None) => {}
        (Some(latest), Some(version)) if version == latest.version => {}
        (Some(latest), Some(version))
            if latest
                .record
                .pins_version
                .is_some_and(|first| (first..latest.version).contains(&version)) => {}
        (Some(_), None) => {
            return Err(version_conflict(format!("the Agent `{id}` exists already")));
        }
        (_, Some(version)) => {
            return Err(version_conflict(format!(
                "version {version} is not the latest of the Agent `{id}`"
            )));
        }
    }
    Ok(latest.map_or(0, |latest| latest.version).saturating_add(1))
}

fn version_conflict(message: String) -> Diagnostic {
    let help = "load it, make your change again, and save with its version";
    Diagnostic::error(Code::AgentVersionConflict, &Pointer::ROOT, message, help)
}
