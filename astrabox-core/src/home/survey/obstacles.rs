//! The user's settings that stand in an extension's way: the program's check finds them, and here
//! they decide what becomes of the extension.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;

use cap_std::fs::{DirEntry, FileType};

use super::{Fate, Surveyor};
use crate::diagnostic::{Code, Diagnostic};
use crate::files::RelPath;
use crate::home::excerpts::Excerpts;
use crate::home::ledger::Ledger;
use crate::home::view::View;
use crate::plan::Plan;
use crate::program::{
    ConfigFile, Effect, Inspection, Item, Obstacle, ReadHome, Subject, Unreadable, UserFiles,
};

/// How many entries a check may find below one directory.
const LISTED_ENTRIES: usize = 4096;

pub(super) fn find<'a>(
    plan: &Plan,
    view: View<'a>,
    ledger: &Ledger,
    excerpts: &Excerpts<'a>,
) -> BTreeMap<Subject, Obstacle> {
    let Some(check) = plan.home_check else { return BTreeMap::new() };
    Inspection::run(
        check,
        &plan.installed,
        &plan.layout,
        UserFiles(&Reader { view, ledger, excerpts }),
    )
}

impl Surveyor<'_> {
    /// What the user's settings leave of an extension. If not all, the report says why.
    pub(super) fn fate_among_settings(&mut self, item: &Item) -> Fate {
        let Some(Obstacle { effect, cause }) = self.obstacles.get(&item.subject) else {
            return Fate::Loads;
        };
        let subject = &item.subject;
        let not_loaded = format!(
            "the user's {cause} keeps the program from loading the {subject}, or a part of it"
        );
        let left_out = format!("the {subject} is left out");
        let (fate, message, help) = match effect {
            Effect::StoppedInOneProject => (
                Fate::Loads,
                format!("in one project, {not_loaded}"),
                "change or remove that, if the agent works there",
            ),
            Effect::Stopped => (
                Fate::Ignored,
                not_loaded,
                "change or remove that; it is written, and loads from then on",
            ),
            Effect::Confused => (
                Fate::LeftOut,
                format!("{left_out}: the program can't tell it from the user's {cause}"),
                "rename one of the two, or remove the user's",
            ),
            Effect::Widening => (
                Fate::LeftOut,
                format!("{left_out}: its tools would override the user's {cause}"),
                "take that tool out of its `tools`, or change the rule",
            ),
            Effect::Unfiltered => (
                Fate::LeftOut,
                format!("{left_out}: the user's {cause} could lift its tool filter"),
                "change or remove that and prepare again, or put a remote server behind \
                 the gateway, which filters for itself",
            ),
        };
        let warning = Diagnostic::warning(Code::HomeSettingConflict, &item.origin, message, help);
        self.survey.report.diagnostics.push(warning);
        fate
    }

    /// What a guard restricts mustn't run without it. So its plugin is left out, and if it is the
    /// Agent's own, nothing is written. The last warning has said what is in its way.
    pub(super) fn without_guard(&mut self, item: &Item) -> Result<Fate, Diagnostic> {
        let warnings = &mut self.survey.report.diagnostics;
        let cause = warnings.last().map_or("", |warning| &warning.message);
        let help = "change or remove what is in its way, and prepare again";
        if item.subject == Subject::Hooks {
            let message = format!("the Agent's `PreToolUse` hook can't take effect: {cause}");
            return Err(Diagnostic::error(Code::HomeGuardDisabled, &item.origin, message, help));
        }
        let message =
            format!("the {} is left out, since its guard may not take effect", item.subject);
        warnings.push(Diagnostic::warning(Code::HomeSettingConflict, &item.origin, message, help));
        Ok(Fate::LeftOut)
    }
}

struct Reader<'a, 'home> {
    view: View<'home>,
    ledger: &'a Ledger,
    excerpts: &'a Excerpts<'home>,
}

impl Reader<'_, '_> {
    /// The path with its links followed, or `None` if nothing is there.
    fn existing(&self, path: &RelPath) -> Result<Option<RelPath>, Unreadable> {
        let Some(home) = self.view.home else { return Ok(None) };
        let is_absent = home.dir.symlink_metadata(path).is_err_and(|error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        });
        if is_absent {
            return Ok(None);
        }
        self.view.resolve(path).map(Some).map_err(|_| Unreadable(path.clone()))
    }

    /// The entries of a directory. Anything else has none.
    fn entries(&self, path: &RelPath) -> Result<Vec<DirEntry>, Unreadable> {
        let (Some(home), Some(real)) = (self.view.home, self.existing(path)?) else {
            return Ok(Vec::new());
        };
        if !home.dir.is_dir(&real) {
            return Ok(Vec::new());
        }
        let entries =
            home.dir.read_dir(&real).and_then(|entries| entries.take(LISTED_ENTRIES + 1).collect());
        entries.map_err(|_| Unreadable(path.clone()))
    }
}

/// A link that is named like a file is taken for one, wherever it leads.
fn may_be_directory(entry: &DirEntry, name: &str) -> bool {
    let is_one = |kind: FileType| kind.is_dir() || (kind.is_symlink() && !name.contains('.'));
    name != ".git" && entry.file_type().is_ok_and(is_one)
}

impl ReadHome for Reader<'_, '_> {
    fn read(&self, path: &RelPath) -> Result<Option<Vec<u8>>, Unreadable> {
        let Some(real) = self.existing(path)? else { return Ok(None) };
        let file = self.view.read(&real).map_err(|_| Unreadable(path.clone()))?;
        Ok(file.map(|file| file.bytes))
    }

    fn excerpt(&self, path: &RelPath, file: &ConfigFile) -> Option<Vec<u8>> {
        file.excerpt?;
        Some(self.excerpts.read(&self.existing(path).ok()??, file)?.bytes)
    }

    fn list(
        &self,
        directory: &RelPath,
        depth: usize,
        suffix: &str,
    ) -> Result<Vec<RelPath>, Unreadable> {
        let mut found = Vec::new();
        let mut seen = 0;
        let mut queue = VecDeque::from([(directory.clone(), depth)]);
        while let Some((path, depth)) = queue.pop_front() {
            let entries = self.entries(&path)?;
            seen += entries.len();
            if seen > LISTED_ENTRIES {
                return Err(Unreadable(directory.clone()));
            }
            for entry in entries {
                let name = entry.file_name();
                let shown = name.to_string_lossy();
                let child = || {
                    let child = name.to_str().and_then(|name| path.child(name).ok());
                    child.ok_or_else(|| Unreadable(path.clone()))
                };
                if depth > 1 && may_be_directory(&entry, &shown) {
                    queue.push_back((child()?, depth - 1));
                } else if shown.ends_with(suffix) {
                    found.push(child()?);
                }
            }
        }
        found.sort();
        Ok(found)
    }

    fn our_keys(&self, path: &RelPath) -> Vec<&[String]> {
        let Ok(real) = self.view.resolve(path) else { return Vec::new() };
        let addresses = self.ledger.entries.keys().filter(|address| address.path == real);
        let selectors = addresses.filter_map(|address| address.selector.as_ref());
        let keys = selectors.filter(|selector| selector.is_key());
        keys.map(|selector| selector.path.as_slice()).collect()
    }
}
