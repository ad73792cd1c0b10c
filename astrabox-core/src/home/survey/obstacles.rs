//! The user's settings that stand in an extension's way: the program's check finds them, and here
//! they decide what becomes of the extension.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;

use super::{Fate, Surveyor};
use crate::home::ledger::Ledger;
use crate::home::view::View;
use crate::plan::{Item, Subject};
use crate::program::{Effect, Inspection, Obstacle, ReadHome, Unreadable, UserFiles};
use crate::{Code, Diagnostic, Plan, RelPath};

/// How many entries a check may find below one directory.
const LISTED_ENTRIES: usize = 4096;

pub(super) fn find(plan: &Plan, view: View<'_>, ledger: &Ledger) -> BTreeMap<Subject, Obstacle> {
    let Some(check) = plan.home_check else { return BTreeMap::new() };
    Inspection::run(check, &plan.extensions, &plan.layout, UserFiles(&Reader { view, ledger }))
}

impl Surveyor<'_> {
    /// What the user's settings leave of an extension. If not all, the report says why.
    pub(super) fn fate_among_settings(&mut self, item: &Item) -> Fate {
        let Some(Obstacle { effect, cause }) = self.obstacles.get(&item.subject) else {
            return Fate::Loads;
        };
        let subject = &item.subject;
        let (fate, message, help) = match effect {
            Effect::Stopped => (
                Fate::Ignored,
                format!(
                    "the user's {cause} keeps the program from loading the {subject}, or a part of it"
                ),
                "change or remove that; it is written, and loads from then on",
            ),
            Effect::Confused => (
                Fate::LeftOut,
                format!(
                    "the {subject} is left out: the program can't tell it from the user's {cause}"
                ),
                "rename one of the two, or remove the user's",
            ),
            Effect::Unfiltered => (
                Fate::LeftOut,
                format!("the {subject} is left out: the user's {cause} could lift its tool filter"),
                "change or remove that and prepare again, or put the server behind the gateway, which filters for itself",
            ),
        };
        let warning = Diagnostic::warning(Code::HomeSettingConflict, &item.origin, message, help);
        self.survey.report.diagnostics.push(warning);
        fate
    }
}

struct Reader<'a> {
    view: View<'a>,
    ledger: &'a Ledger,
}

impl Reader<'_> {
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

    /// The names in a directory. Anything else has none.
    fn names(&self, path: &RelPath) -> Result<Vec<RelPath>, Unreadable> {
        let (Some(home), Some(real)) = (self.view.home, self.existing(path)?) else {
            return Ok(Vec::new());
        };
        if !home.dir.is_dir(&real) {
            return Ok(Vec::new());
        }
        let entries = home.dir.read_dir(&real).map_err(|_| Unreadable(path.clone()))?;
        let children = entries.take(LISTED_ENTRIES + 1).map(|entry| {
            let name = entry.ok()?.file_name();
            path.child(name.to_str()?).ok()
        });
        children.collect::<Option<_>>().ok_or_else(|| Unreadable(path.clone()))
    }
}

impl ReadHome for Reader<'_> {
    fn read(&self, path: &RelPath) -> Result<Option<Vec<u8>>, Unreadable> {
        let Some(real) = self.existing(path)? else { return Ok(None) };
        let file = self.view.read(&real).map_err(|_| Unreadable(path.clone()))?;
        Ok(file.map(|file| file.bytes))
    }

    fn list(&self, directory: &RelPath, depth: usize) -> Result<Vec<RelPath>, Unreadable> {
        let mut found = Vec::new();
        let mut left = VecDeque::from([(directory.clone(), depth)]);
        while let Some((path, depth)) = left.pop_front() {
            for child in self.names(&path)? {
                if depth > 1 {
                    left.push_back((child.clone(), depth - 1));
                }
                found.push(child);
            }
            if found.len() > LISTED_ENTRIES {
                return Err(Unreadable(directory.clone()));
            }
        }
        found.sort();
        Ok(found)
    }

    fn our_keys(&self, path: &RelPath) -> Vec<&[String]> {
        let Ok(real) = self.view.resolve(path) else { return Vec::new() };
        let slots = self.ledger.entries.keys().filter(|slot| slot.path == real);
        let selectors = slots.filter_map(|slot| slot.selector.as_ref());
        let keys = selectors.filter(|selector| selector.is_key());
        keys.map(|selector| selector.path.as_slice()).collect()
    }
}
