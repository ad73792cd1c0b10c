//! A plugin's Skills. Each ends up directly in `skills/`, where every program finds it, and no
//! other SKILL.md is left where the program would search.

use std::collections::{BTreeMap, BTreeSet};

use astrabox_core::agent::{Plugin, PluginExtra, PluginFormat, PluginSkill, SkillName};
use astrabox_core::files::{File, RelPath};
use astrabox_core::internal::with_frontmatter;
use astrabox_core::program::Declaration;

use super::Reading;
use crate::budget::Cost;
use crate::failure::Failure;
use crate::parts::{Markdown, command};
use crate::skill::{self, Repaired};

impl Reading<'_> {
    pub(super) fn read_skills(&mut self, program: Option<&Declaration>) -> Result<(), Failure> {
        let usual: RelPath = "skills".parse().map_err(Failure::Content)?;
        let mut directories = self.skill_directories(&usual);
        // Those that are in place keep it.
        directories.sort_by_key(|directory| !is_in_place(directory, &usual));
        let mut kept = BTreeSet::new();
        let mut names = BTreeSet::new();
        let mut repairs: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for directory in directories {
            let folder = if directory.is_root() {
                self.plugin.name.to_string()
            } else {
                directory.name().to_owned()
            };
            self.describe_skill(&directory)?;
            let repaired =
                skill::repair(&mut self.plugin.files, &directory, &folder, None, program);
            let Some(repaired) = self.or_report(&format!("Skill {folder}"), repaired)? else {
                continue;
            };
            let Repaired { name, text, repairs: own_repairs, lost_guard, .. } = repaired;
            if let Some(why) = lost_guard {
                self.plugin.extras.push(PluginExtra::faulty(format!("Skill {name}"), why));
                continue;
            }
            let place = self.place_of_skill(&directory, &name, &usual);
            if !names.insert(name.clone()) || !kept.insert(place.clone()) {
                self.plugin.extras.push(PluginExtra::faulty(
                    format!(
                        "Skill {}",
                        if directory.is_root() { &folder } else { directory.as_str() }
                    ),
                    "another has its name",
                ));
                continue;
            }
            for repair in own_repairs {
                repairs.entry(repair).or_default().push(name.to_string());
            }
            self.copy_skill(&directory, &place)?;
            let text = if place != directory && !directory.is_root() {
                repairs
                    .entry("copied it into `skills/`".to_owned())
                    .or_default()
                    .push(name.to_string());
                with_note_of_moving(text, &directory)
            } else {
                text
            };
            let text = self.skill_text(&text, &place)?;
            self.plugin.skills.push(PluginSkill::new(name, place, text));
        }
        self.repairs.extend(
            repairs.iter().map(|(repair, names)| format!("in {}, {repair}", names.join(", "))),
        );
        self.plugin.skills.sort_by(|a, b| a.name.cmp(&b.name));
        self.retire_other_skills(&kept, &usual, program);
        self.plugin.manifest.remove("skills");
        Ok(())
    }

    /// Claude Code knows a plugin's Skill by its folder, so that keeps its name where it can.
    fn place_of_skill(&self, directory: &RelPath, name: &SkillName, usual: &RelPath) -> RelPath {
        if is_in_place(directory, usual) {
            return directory.clone();
        }
        let by_folder =
            directory.name().parse::<SkillName>().ok().map(|it| usual.join(&(&it).into()));
        let is_free = |place: &RelPath| !self.plugin.files.has_directory(place.as_str());
        by_folder.filter(is_free).unwrap_or_else(|| usual.join(&name.into()))
    }

    /// Claude Code takes a plugin's Skill without a description as a command for users, and other
    /// programs skip it. It gets frontmatter that says so, with its first line as its description.
    fn describe_skill(&mut self, directory: &RelPath) -> Result<(), Failure> {
        let path = directory.child("SKILL.md").map_err(Failure::Content)?;
        let Some(file) = self.plugin.files.get(path.as_str()).filter(|it| skill::is_readable(it))
        else {
            return Ok(());
        };
        let bytes = file.read()?;
        let Some(text) = str::from_utf8(&bytes).ok().and_then(described) else { return Ok(()) };
        self.plugin.files.insert(path, File::new(text));
        self.repairs.push(format!("gave `{directory}` a description, as a Skill for users only"));
        Ok(())
    }

    /// Renames each SKILL.md that the program could find, and that is no Skill. A text that may
    /// refer to one tells the model the new name.
    fn retire_other_skills(
        &mut self,
        kept: &BTreeSet<RelPath>,
        usual: &RelPath,
        program: Option<&Declaration>,
    ) {
        let searches = program.is_none_or(|program| program.plugins.searches_for_skills);
        let stays = |directory: &RelPath| {
            let is_found = searches || directory.is_root() || directory.parent() == *usual;
            kept.contains(directory) || !is_found
        };
        let mut holders = BTreeSet::new();
        let mut strays = BTreeSet::new();
        for retired in skill::retire_other_skills(&mut self.plugin.files, stays) {
            if let Some(holder) = retired.ancestors().find(|above| kept.contains(above)) {
                self.repairs.push(skill::report_of_renaming(retired.as_str()));
                holders.insert(holder);
            } else {
                strays.insert(retired.name().to_owned());
            }
        }
        for holder in &mut self.plugin.skills {
            if holders.contains(&holder.directory) {
                holder.text = skill::with_note_of_renaming(&holder.text);
            }
        }
        self.tell_of_strays(&strays);
    }

    /// `strays` name the folders outside any Skill whose SKILL.md is renamed.
    fn tell_of_strays(&mut self, strays: &BTreeSet<String>) {
        let Plugin { skills, parts, .. } = &mut self.plugin;
        let texts = (skills.iter_mut().map(|skill| &mut skill.text))
            .chain(parts.commands.iter_mut().map(|command| &mut command.value.instructions))
            .chain(parts.subagents.iter_mut().map(|subagent| &mut subagent.value.instructions));
        let mut mentioned = BTreeSet::new();
        for text in texts {
            let folders =
                Vec::from_iter(mentioned_folders(text).filter_map(|name| strays.get(name)));
            if !folders.is_empty() {
                *text = skill::with_note_of_strays(text);
                mentioned.extend(folders);
            }
        }
        self.repairs.extend(mentioned.into_iter().map(|folder| skill::report_of_renaming(folder)));
    }

    /// Each directory that has a SKILL.md and is in no other such, in the folders that count.
    fn skill_directories(&mut self, usual: &RelPath) -> Vec<RelPath> {
        let mut folders = self.paths("skills");
        // Codex's list replaces the usual folder, and so does a marketplace's entry.
        let is_whole_list = !folders.is_empty()
            && (self.is_entry_alone || self.plugin.format == PluginFormat::Codex);
        if self.is_entry_alone && is_whole_list {
            let is_listed =
                |path: &RelPath| folders.iter().any(|folder| path.strip(folder).is_some());
            self.plugin.files.retain(|path| path.strip(usual).is_none() || is_listed(path));
        }
        // An author who lists some Skills of a group doesn't mean the others.
        let picks_from_groups =
            !folders.contains(usual) && folders.iter().any(|it| it.strip(usual).is_some());
        if !is_whole_list {
            folders.push(usual.clone());
        }
        let files = &self.plugin.files;
        if folders.iter().all(|folder| !files.has_directory(folder.as_str()))
            && files.get("SKILL.md").is_some()
        {
            return vec![RelPath::ROOT];
        }
        let mut found = BTreeSet::new();
        for folder in BTreeSet::from_iter(&folders) {
            let skill_files = files
                .below(folder.as_str())
                .filter(|(path, _)| path.name().eq_ignore_ascii_case("SKILL.md"));
            let all: BTreeSet<RelPath> = skill_files.map(|(path, _)| path.parent()).collect();
            for directory in &all {
                let is_nested = directory.ancestors().any(|above| all.contains(&above))
                    || (!directory.is_root() && all.contains(&RelPath::ROOT));
                let is_passed_over =
                    picks_from_groups && folder == usual && directory.parent() != *usual;
                if is_nested || is_passed_over {
                    continue;
                }
                if skill::is_private(files, directory, folder) {
                    let fault = "it is internal, or a test fixture";
                    self.plugin
                        .extras
                        .push(PluginExtra::faulty(format!("Skill {directory}"), fault));
                } else {
                    found.insert(directory.clone());
                }
            }
        }
        Vec::from_iter(found)
    }

    /// Its files also stay where they were, for the plugin's scripts.
    fn copy_skill(&mut self, from: &RelPath, to: &RelPath) -> Result<(), Failure> {
        if from != to {
            let copy = self.plugin.files.subtree(from).inside(to);
            self.fetched.budget.spend(Cost::Entries, copy.iter().len() as u64)?;
            for (path, file) in copy.iter() {
                self.plugin.files.insert(path.clone(), file.clone());
            }
        }
        Ok(())
    }

    /// A SKILL.md with its options, and the usual names of the directories.
    fn skill_text(&mut self, text: &str, directory: &RelPath) -> Result<String, Failure> {
        self.fetched.budget.spend(Cost::RewrittenBytes, text.len() as u64)?;
        // In the frontmatter, which is checked already, an option could become a key.
        let (head, body) = text.split_at(text.len() - Markdown::parse(text).body.len());
        let filled = head.to_owned() + &self.options.fill_prompt(body)?;
        let filled = self.with_usual_variables(&filled);
        if filled != text {
            self.plugin
                .files
                .insert(directory.child("SKILL.md").map_err(Failure::Content)?, File::new(&filled));
        }
        Ok(filled)
    }
}

/// A SKILL.md that lacks a description, as a Skill for users that has one.
fn described(text: &str) -> Option<String> {
    const FOR_USERS: &str = "disable-model-invocation";
    if !text.trim_start_matches('\u{feff}').trim_start().starts_with("---") {
        let fields = [("description", command::first_line(text)?.into()), (FOR_USERS, true.into())];
        return Some(with_frontmatter(&fields, text));
    }
    let mut front =
        Markdown::parse(text).front.filter(|front| front.text("description").is_none())?;
    front.set("description", &command::first_line(front.body())?, "gave it a description");
    front.set(FOR_USERS, "true", "made it a Skill for users");
    front.make_boolean(FOR_USERS);
    Some(front.to_text())
}

/// Several programs pass over a hidden directory.
fn is_in_place(directory: &RelPath, usual: &RelPath) -> bool {
    directory.parent() == *usual && !directory.name().starts_with('.')
}

/// The `NAME` of each `NAME/SKILL.md` in a text.
fn mentioned_folders(text: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let starts = text.match_indices("/SKILL.md").map(|(end, _)| &text[..end]);
    starts.filter_map(move |start| start.rsplit(|c| !is_in_name(c)).next())
}

/// The text of a Skill that is copied to another place, if it has paths that lead out of its
/// folder.
fn with_note_of_moving(text: String, from: &RelPath) -> String {
    if !text.contains("../") {
        return text;
    }
    let root = Plugin::ROOT_VARIABLE;
    format!(
        "{}\n\nPaths in this file that start with `../` start at `${{{root}}}/{from}`.\n",
        text.trim_end()
    )
}
