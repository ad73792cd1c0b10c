//! Finds out from a fetched source's marketplace which plugins to read there, and which to fetch
//! from elsewhere.

mod list;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics};
use astrabox_core::files::{Digest, RelPath};
use astrabox_core::internal::{SourceRequest, Want, suggest};
use astrabox_core::net::Source;
use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::fetched::Fetched;
pub(crate) use list::Marketplace;
use list::{Entry, Place};

/// A plugin among a source's files.
#[derive(Clone, Debug)]
pub(crate) struct ListedPlugin {
    pub directory: RelPath,
    /// What its marketplace says of it.
    pub entry: Option<Arc<Map<String, Value>>>,
    /// Whether other entries have the same directory, so that only its entry tells it from them.
    pub is_shared: bool,
}

/// Gives each source of plugins its list of them, and returns the further sources to fetch.
pub(crate) async fn consult(fetched: &mut Vec<Fetched>) -> (Vec<SourceRequest>, Diagnostics) {
    if fetched.iter().all(|source| matches!(source.request.want, Want::Skills | Want::Markdown(_)))
    {
        return Default::default();
    }
    let mut sources = std::mem::take(fetched);
    let work = move || {
        let mut consultation = Consultation::default();
        for source in &mut sources {
            match consultation.plugins_in(source) {
                Ok(plugins) => source.plugins = plugins,
                Err(failure) => consultation.problems.push(failure.to_diagnostic(&source.request)),
            }
        }
        (sources, consultation.requests, consultation.problems)
    };
    match tokio::task::spawn_blocking(work).await {
        Ok((sources, requests, problems)) => {
            *fetched = sources;
            (requests, problems)
        }
        Err(panic) => (Vec::new(), Diagnostic::internal(panic).into()),
    }
}

#[derive(Default)]
pub(crate) struct Consultation {
    /// Each plugin that is named is a source of its own, and they share their marketplace.
    parsed: BTreeMap<(Source, RelPath, Digest), Result<Rc<Marketplace>, Failure>>,
    requests: Vec<SourceRequest>,
    problems: Diagnostics,
}

impl Consultation {
    pub(crate) fn plugins_in(&mut self, fetched: &Fetched) -> Result<Vec<ListedPlugin>, Failure> {
        let alone =
            |entry| ListedPlugin { directory: fetched.path().clone(), entry, is_shared: false };
        match &fetched.request.want {
            Want::Skills | Want::Markdown(_) => Ok(Vec::new()),
            Want::Listed(entry) => Ok(vec![alone(Some(entry.clone()))]),
            Want::Named(name) => {
                let lists = self.lists_in(fetched, fetched.path());
                // A repository of one plugin needs no marketplace. Its name is checked once it is
                // read.
                if lists.is_empty() {
                    Ok(vec![alone(None)])
                } else {
                    self.named(fetched, name, lists)
                }
            }
            Want::Plugins => {
                let lists = self.lists_in(fetched, fetched.path());
                let has_own = |list: &&Rc<Marketplace>| list.own_entries().next().is_some();
                if let Some(list) = lists.iter().flatten().find(has_own) {
                    return self.all(fetched, list);
                }
                if let Some(list) = lists.into_iter().next() {
                    self.report_left_out(fetched, &*list?, &[]);
                }
                let defined = self.defined_by_repository(fetched)?;
                Ok(if defined.is_empty() { vec![alone(None)] } else { defined })
            }
        }
    }

    /// The marketplaces in a directory, that of the preferred format first.
    fn lists_in(
        &mut self,
        fetched: &Fetched,
        base: &RelPath,
    ) -> Vec<Result<Rc<Marketplace>, Failure>> {
        let Source { repository, revision, .. } = &fetched.request.source;
        // A list reads the same whichever path of its repository is wanted.
        let source = &Source::new(repository.clone(), revision.clone(), RelPath::ROOT);
        let list = |path: RelPath| {
            let file = fetched.files.get(path.as_str())?;
            let parse = || Marketplace::parse(&path, base, source, &file.read()?).map(Rc::new);
            let key = (source.clone(), path.clone(), file.digest());
            Some(self.parsed.entry(key).or_insert_with(parse).clone())
        };
        Marketplace::files(fetched.request.format, base).filter_map(list).collect()
    }

    fn named(
        &mut self,
        fetched: &Fetched,
        name: &str,
        lists: Vec<Result<Rc<Marketplace>, Failure>>,
    ) -> Result<Vec<ListedPlugin>, Failure> {
        let Some((list, entry)) =
            lists.iter().flatten().find_map(|list| Some((list, list.named(name)?)))
        else {
            let lists = lists.into_iter().collect::<Result<Vec<_>, _>>()?;
            let known =
                lists.iter().flat_map(|list| &list.entries).map(|entry| entry.name.as_str());
            let help = suggest(name, BTreeSet::from_iter(known));
            return Err(Failure::not_found(
                format!("the marketplace has no plugin `{name}`"),
                help,
            ));
        };
        let why = match &entry.place {
            Place::Local(directory) if fetched.roots.contains(directory) => {
                return Ok(in_directories(list, [entry]));
            }
            Place::Own(source) | Place::Elsewhere(source) => {
                self.follow(fetched, entry, source);
                return Ok(Vec::new());
            }
            Place::Local(directory) => &format!("there is no directory `{directory}`"),
            Place::Unusable(why) => why,
        };
        Err(Failure::content(
            format!("the plugin `{name}` can't be installed: {why}"),
            "tell the marketplace's owner",
        ))
    }

    /// All that a marketplace has in its own repository.
    fn all(&mut self, fetched: &Fetched, list: &Marketplace) -> Result<Vec<ListedPlugin>, Failure> {
        let roots = BTreeSet::from_iter(&fetched.roots);
        let mut taken = Vec::new();
        for entry in list.own_entries() {
            match &entry.place {
                Place::Own(source) => self.follow(fetched, entry, source),
                Place::Local(directory) if roots.contains(directory) => {}
                _ => continue,
            }
            taken.push(entry);
        }
        if taken.is_empty() {
            let message = "none of the directories that its marketplace lists is there";
            return Err(Failure::content(message, "name a plugin that is elsewhere in `plugins`"));
        }
        self.report_left_out(fetched, list, &taken);
        Ok(in_directories(list, taken))
    }

    /// The entries that the repository's marketplace has for a plugin that is named by its path.
    fn defined_by_repository(&mut self, fetched: &Fetched) -> Result<Vec<ListedPlugin>, Failure> {
        for list in self.lists_in(fetched, &RelPath::ROOT) {
            let list = match list {
                Ok(list) => list,
                // Such a plugin usually needs nothing of it.
                Err(Failure::Content(why)) => {
                    let message =
                        format!("the repository's marketplace is not used: {}", why.message);
                    self.warn(fetched, message, &why.help);
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            let entries =
                list.entries.iter().filter(|entry| entry.directory() == Some(fetched.path()));
            let defined = in_directories(&list, entries);
            if !defined.is_empty() {
                return Ok(defined);
            }
        }
        Ok(Vec::new())
    }

    fn follow(&mut self, fetched: &Fetched, entry: &Entry, source: &Source) {
        let SourceRequest { origin, format, config, env, .. } = &fetched.request;
        let want = Want::Listed(Arc::new(entry.fields.clone()));
        self.requests.push(SourceRequest {
            format: *format,
            config: config.clone(),
            env: env.clone(),
            listed_by: Some(fetched.request.key()),
            ..SourceRequest::new(source.clone(), want, origin)
        });
    }

    fn report_left_out(&mut self, fetched: &Fetched, list: &Marketplace, taken: &[&Entry]) {
        const EXAMPLES: usize = 8;
        let taken = BTreeSet::from_iter(taken.iter().map(|entry| &entry.name));
        let left_out =
            Vec::from_iter(list.entries.iter().filter(|entry| !taken.contains(&entry.name)));
        let describe = |entry: &&Entry| match &entry.place {
            Place::Unusable(why) => format!("{} ({why})", entry.name),
            _ => entry.name.clone(),
        };
        let examples = Vec::from_iter(left_out.iter().take(EXAMPLES).map(describe)).join(", ");
        if !left_out.is_empty() {
            let count = left_out.len();
            let message = format!(
                "{count} of the marketplace's plugins aren't in this repository, such as: {examples}"
            );
            self.warn(fetched, message, "name those that you need in `plugins`");
        }
    }

    fn warn(&mut self, fetched: &Fetched, message: String, help: &str) {
        self.problems.push(Diagnostic::warning(
            Code::ContentUnusable,
            &fetched.request.origin,
            message,
            help,
        ));
    }
}

/// Those of a marketplace's entries that have a directory beside it.
fn in_directories<'a>(
    list: &Marketplace,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Vec<ListedPlugin> {
    let mut counts: BTreeMap<&RelPath, usize> = BTreeMap::new();
    for directory in list.entries.iter().filter_map(Entry::directory) {
        *counts.entry(directory).or_default() += 1;
    }
    let listed = |entry: &Entry| {
        let directory = entry.directory()?.clone();
        let is_shared = counts.get(&directory) > Some(&1);
        Some(ListedPlugin { directory, entry: Some(Arc::new(entry.fields.clone())), is_shared })
    };
    entries.into_iter().filter_map(listed).collect()
}
