//! The configuration files that a survey reads, each parsed once, and their edited texts.

use std::cell::OnceCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use crate::diagnostic::{Code, Diagnostic, Location, Pointer};
use crate::files::RelPath;
use crate::format::Format;
use crate::format::blocks::Blocks;
use crate::format::edit::{Config, Edit, EditError, Selector};
use crate::home::errors::{too_large, unreadable};
use crate::home::excerpts::Excerpts;
use crate::home::ledger::FileRecord;
use crate::home::view::{FileSnapshot, View};
use crate::plan::Plan;
use crate::program::{ConfigFile, Conflict, Place, ProgramLock};

pub(super) struct Configs<'a> {
    view: View<'a>,
    /// The keys of any file's root that the plan can touch. `None` if a place is a whole file.
    focus: Option<BTreeSet<String>>,
    /// `None` if every file is to be read whole.
    excerpts: Option<Rc<Excerpts<'a>>>,
    open: BTreeMap<RelPath, OpenConfig>,
}

struct OpenConfig {
    file: ConfigFile,
    original: Option<FileSnapshot>,
    config: Editor,
    edits: Vec<Edit>,
    /// The warning that the program refuses this file, once that has been looked into.
    ignored: OnceCell<Option<Diagnostic>>,
}

/// A file's text, as its format has it edited.
enum Editor {
    Data(Box<Config>),
    Markdown(Blocks),
}

/// A file to replace, create or delete.
pub(in crate::home) struct Rewrite {
    pub path: RelPath,
    pub original: Option<FileSnapshot>,
    pub text: String,
    /// Whether we made the file and nothing is left in it. If it can't be deleted, it gets `text`.
    pub is_deleted: bool,
    /// What the program holds while it saves this file.
    pub lock: Option<ProgramLock>,
}

impl<'a> Configs<'a> {
    pub(super) fn new(view: View<'a>, plan: &Plan, excerpts: Option<Rc<Excerpts<'a>>>) -> Self {
        let mut root_keys = Vec::new();
        for place in &plan.places {
            if let Place::Keys(file, keys) = place
                && file.format == Some(Format::Json)
            {
                root_keys.push(keys.first().cloned());
            }
        }
        for conflict in plan.items.iter().flat_map(|item| &item.conflicts) {
            if let Conflict::Value { pattern, .. } = conflict {
                root_keys.push(pattern.path.first().cloned());
            }
        }
        Self { view, focus: root_keys.into_iter().collect(), excerpts, open: BTreeMap::new() }
    }

    /// The first candidate that exists, or else the file to create.
    pub(super) fn choose(&self, file: &ConfigFile) -> Result<RelPath, Diagnostic> {
        for candidate in &file.preferred {
            let path = self.view.resolve(candidate)?;
            let is_there = match file.format {
                Some(_) => self.view.metadata(&path)?.is_some(),
                // Programs pass over blank instructions, so ours would make that file count.
                None => {
                    self.view.read(&path)?.is_some_and(|text| !text.bytes.trim_ascii().is_empty())
                }
            };
            if is_there {
                return Ok(path);
            }
        }
        self.view.resolve(&file.path)
    }

    fn open(&mut self, path: &RelPath, file: &ConfigFile) -> Result<&mut OpenConfig, Diagnostic> {
        Ok(match self.open.entry(path.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let original = match self.excerpts.as_ref().and_then(|all| all.read(path, file)) {
                    Some(excerpt) => Some(excerpt),
                    None => self.view.read(path)?,
                };
                let bytes = original.as_ref().map_or(file.seed.as_bytes(), |found| &found.bytes);
                let config = match file.format {
                    Some(format) => Config::parse_focused(format, bytes, self.focus.clone())
                        .map(|config| Editor::Data(Box::new(config))),
                    None => Blocks::parse(bytes).map(Editor::Markdown),
                };
                let config = config.map_err(|error| unparsable(path, error))?;
                vacant.insert(OpenConfig {
                    file: file.clone(),
                    original,
                    config,
                    edits: Vec::new(),
                    ignored: OnceCell::new(),
                })
            }
        })
    }

    pub(super) fn get(
        &mut self,
        path: &RelPath,
        file: &ConfigFile,
        selector: &Selector,
    ) -> Result<Option<Value>, Diagnostic> {
        let value = match &self.open(path, file)?.config {
            Editor::Data(config) => config.get(selector),
            Editor::Markdown(blocks) => blocks.get(selector),
        };
        value.map_err(|error| unparsable(path, error))
    }

    /// The values at a pattern. A file that we only look into needn't parse.
    pub(super) fn matches(
        &mut self,
        path: &RelPath,
        file: &ConfigFile,
        pattern: &Selector,
    ) -> Vec<Value> {
        match self.open(path, file).map(|open| &open.config) {
            Ok(Editor::Data(config)) => config.matches(&pattern.path),
            Ok(Editor::Markdown(_)) | Err(_) => Vec::new(),
        }
    }

    /// Queues an edit to a file that [`get`](Self::get) has read.
    pub(super) fn edit(&mut self, path: &RelPath, edit: Edit) {
        if let Some(open) = self.open.get_mut(path) {
            open.edits.push(edit);
        }
    }

    /// A warning, if the program will refuse this file as the user wrote it.
    pub(super) fn ignored(&self, path: &RelPath) -> Option<Diagnostic> {
        let open = self.open.get(path)?;
        open.ignored.get_or_init(|| open.find_why_ignored(path)).clone()
    }

    /// Applies the queued edits, and brings the files' records up to date.
    pub(super) fn finish(
        self,
        records: &mut BTreeMap<RelPath, FileRecord>,
    ) -> Vec<Result<Rewrite, Diagnostic>> {
        let edited = self.open.into_iter().filter(|(_, open)| !open.edits.is_empty());
        edited.map(|(path, open)| open.into_rewrite(path, self.view, records)).collect()
    }
}

impl OpenConfig {
    fn find_why_ignored(&self, path: &RelPath) -> Option<Diagnostic> {
        let Editor::Data(config) = &self.config else { return None };
        let violation = config.first_violation(self.file.dialect)?;
        let message =
            format!("the program won't read ~/{path}: it holds a comment or a trailing comma");
        let help = "remove it; until then, what was written to this file has no effect";
        let warning = Diagnostic::warning(Code::HomeFileIgnored, &Pointer::ROOT, message, help);
        Some(warning.with_location(Location { file: Some(format!("~/{path}")), ..violation }))
    }

    fn into_rewrite(
        self,
        path: RelPath,
        view: View<'_>,
        records: &mut BTreeMap<RelPath, FileRecord>,
    ) -> Result<Rewrite, Diagnostic> {
        let Self { file, original, config, edits, .. } = self;
        let mut record = match original {
            Some(_) => records.remove(&path).unwrap_or_default(),
            None => FileRecord { created: true, scaffolds: Vec::new() },
        };
        let text = match config {
            Editor::Data(config) => config.apply(&edits, &mut record.scaffolds),
            Editor::Markdown(blocks) => blocks.apply(&edits),
        };
        let mut text = text.map_err(|error| unparsable(&path, error))?;
        let is_deleted = record.created && text.trim() == file.seed.trim();
        if !is_deleted && record != FileRecord::default() {
            records.insert(path.clone(), record);
        }
        if is_deleted && file.format == Some(Format::Json) && text.trim().is_empty() {
            text = "{}\n".to_owned();
        }
        // The program locks the path that it opens, which may be a link to this one.
        let opened = file
            .candidates()
            .find(|candidate| view.resolve(candidate).is_ok_and(|real| real == path));
        let lock = opened.and_then(|opened| file.lock_for(opened));
        Ok(Rewrite { path, original, text, is_deleted, lock })
    }
}

fn unparsable(path: &RelPath, error: EditError) -> Diagnostic {
    let location = Location { file: Some(format!("~/{path}")), ..error.location.clone() };
    if error.too_large {
        return too_large(path, &error.to_string()).with_location(location);
    }
    unreadable(path, &error.to_string()).with_location(location)
}
