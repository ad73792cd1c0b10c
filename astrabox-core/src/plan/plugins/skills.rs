//! A plugin's Skills, its commands that become Skills, and the directories that its texts name.

use super::{Fitting, PartReport};
use crate::agent::{Command, PartKind, Plugin, PluginSkill, Skill, SkillName};
use crate::files::{File, RelPath};
use crate::format::Frontmatter;
use crate::plan::command_skills::{self, free_name};
use crate::plan::writer::Writer;
use crate::program::{Layout, Subject};

impl Fitting {
    /// Puts the plugin's directories into its texts, for a program that wouldn't.
    pub(super) fn fill_in_directories(&mut self, writer: &Writer<'_>) {
        let program = writer.draft.program;
        let layout = writer.draft.layout();
        let root = in_sandbox(&self.context.root, layout);
        let data = in_sandbox(&self.context.data, layout);
        let fill = |text: &mut String| {
            *text = replace_variable(text, Plugin::ROOT_VARIABLE, &root);
            *text = replace_variable(text, Plugin::DATA_VARIABLE, &data);
        };
        let parts = &mut self.plugin.parts;
        // Instructions are written apart from the plugin even there.
        parts.instructions.iter_mut().for_each(|text| fill(&mut text.value));
        if program.plugins.sets_variables {
            return;
        }
        parts.subagents.iter_mut().for_each(|subagent| fill(&mut subagent.value.instructions));
        parts.commands.iter_mut().for_each(|command| fill(&mut command.value.instructions));
        for skill in &mut self.plugin.skills {
            fill(&mut skill.text);
            let directory = format!("{root}/{}", skill.directory);
            let text = replace_variable(&skill.text, "CLAUDE_SKILL_DIR", &directory);
            skill.text = program.skills.without_shell(text);
        }
    }

    /// A Skill whose name is taken gets the plugin's before it.
    pub(super) fn fit_skills(&mut self, writer: &mut Writer<'_>) {
        let program = writer.draft.program;
        for mut skill in std::mem::take(&mut self.plugin.skills) {
            let own_name = skill.name.clone();
            let wanted = [own_name.as_str(), &format!("{}-{own_name}", self.plugin.name)];
            let Some(name) = self.take_skill_name(&wanted, Some(&own_name), writer) else {
                self.plugin.files.remove(skill_file(&skill.directory).as_str());
                let mut part = PartReport::new(PartKind::Skill, own_name);
                part.leave_out("another Skill has its name");
                self.report.parts.push(part);
                continue;
            };
            let mut part = self.part(PartKind::Skill, &name, program, Subject::Skill);
            if name != own_name {
                self.rename(&mut skill, &name);
                part = PartReport {
                    name: own_name.to_string(),
                    installed_as: Some(name.to_string()),
                    ..part
                };
                part.convert(&format!("as `{name}`, since its name is taken"));
            }
            let folder = skill.directory.name();
            let is_in_plugin = program.plugins.loads.contains(&PartKind::Skill);
            if is_in_plugin && !program.skills.named_by_frontmatter && folder != name.as_str() {
                part.installed_as = Some(folder.to_owned());
            }
            self.keep_skill(skill);
            self.report.parts.push(part);
        }
    }

    pub(super) fn command_as_skill(
        &mut self,
        command: &Command,
        writer: &mut Writer<'_>,
    ) -> PartReport {
        let program = writer.draft.program;
        let plugin = &self.plugin.name;
        let says_plugin = command.name.as_str().starts_with(plugin.as_str());
        let is_prefixed = says_plugin || program.plugins.prefixes.contains(&PartKind::Skill);
        let first = if is_prefixed {
            command.name.to_string()
        } else {
            format!("{plugin}-{}", command.name)
        };
        let mut part = PartReport::new(PartKind::Command, &command.name);
        let Some(name) =
            self.take_skill_name(&[&first, &format!("{first:.56}-command")], None, writer)
        else {
            part.leave_out("it would be a Skill, and another has its name");
            return part;
        };
        part.subject = self.part(PartKind::Skill, &name, program, Subject::Skill).subject;
        part.installed_as = Some(name.to_string());
        part.convert("as a Skill");
        if let Some(exposure) = command_skills::exposure(command, &program.skills) {
            part.convert(exposure);
        }
        let others = command_skills::other_files(command, &program.skills);
        for (path, file) in others.inside(&skill_directory(&name)).iter() {
            self.plugin.files.insert(path.clone(), file.clone());
        }
        let text = command_skills::text(command, &name, &program.skills);
        self.keep_skill(PluginSkill::new(name.clone(), skill_directory(&name), text));
        part
    }

    /// Takes the first free name. `own` is the one that the Skill has in the plugin.
    fn take_skill_name(
        &self,
        wanted: &[&str],
        own: Option<&SkillName>,
        writer: &mut Writer<'_>,
    ) -> Option<SkillName> {
        let program = writer.draft.program;
        let is_shared = !program.plugins.prefixes.contains(&PartKind::Skill);
        let is_free = |name: &SkillName| {
            let is_in_plugin = own != Some(name)
                && self.plugin.files.has_directory(skill_directory(name).as_str());
            let is_taken = writer.taken.skills.contains(name)
                || program.skills.reserved.contains(&name.as_str());
            !(is_in_plugin || (is_shared && is_taken))
        };
        let name = free_name(wanted, is_free)?;
        if is_shared {
            writer.taken.skills.insert(name.clone());
        }
        Some(name)
    }

    /// Some programs know a Skill by its directory. Its other files stay in the old one too, where
    /// the plugin's scripts expect them.
    fn rename(&mut self, skill: &mut PluginSkill, name: &SkillName) {
        let files = &mut self.plugin.files;
        let directory = skill_directory(name);
        for (path, file) in files.subtree(&skill.directory).inside(&directory).iter() {
            files.insert(path.clone(), file.clone());
        }
        files.remove(skill_file(&skill.directory).as_str());
        if let Ok(mut front) = Frontmatter::parse(skill.text.as_bytes()) {
            front.set("name", name.as_str(), "renamed");
            *skill = PluginSkill::new(name.clone(), directory, front.to_text());
        }
    }

    /// A SKILL.md that is unchanged stays in storage.
    fn keep_skill(&mut self, skill: PluginSkill) {
        let path = skill_file(&skill.directory);
        let file = File::new(&skill.text);
        if self.plugin.files.get(path.as_str()).is_none_or(|old| old.digest() != file.digest()) {
            self.plugin.files.insert(path, file);
        }
        self.plugin.skills.push(skill);
    }
}

impl Writer<'_> {
    /// Counts a plugin's Skills, and for a program that can't load them in place, copies them.
    pub(super) fn plugin_skills(&mut self, fitting: &Fitting) {
        let Plugin { skills, files, origin, .. } = &fitting.plugin;
        for PluginSkill { name, directory, text } in skills {
            let front = Frontmatter::parse(text.as_bytes()).ok();
            let description = front.and_then(|front| front.text("description")).unwrap_or_default();
            if self.draft.program.plugins.loads.contains(&PartKind::Skill) {
                self.listed_skills.push((name.clone(), description.chars().count()));
            } else {
                let copy = Skill::new(name.clone(), origin.clone(), files.subtree(directory));
                self.skill(&Skill { description, ..copy });
            }
        }
    }
}

fn skill_directory(name: &SkillName) -> RelPath {
    RelPath::trusted("skills").join(&name.into())
}

fn skill_file(directory: &RelPath) -> RelPath {
    directory.join(&RelPath::trusted("SKILL.md"))
}

/// A path of the home, as a model can use it in a shell. It is whole if the home's place is known.
fn in_sandbox(path: &RelPath, layout: &Layout) -> String {
    format!("{}/{path}", layout.sandbox_home().unwrap_or("$HOME"))
}

/// Replaces `${NAME}`, `${NAME:-default}` and `$NAME`.
fn replace_variable(text: &str, name: &str, value: &str) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(name) {
        let default_length = after.strip_prefix(":-").and_then(|default| {
            let length = default.find(['}', '{', '\n'])?;
            default[length..].starts_with('}').then_some(":-".len() + length)
        });
        let closed = after[default_length.unwrap_or(0)..].strip_prefix('}');
        let ends_word = !after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let (kept, inserted, next) =
            match (before.strip_suffix("${"), closed, before.strip_suffix('$')) {
                (Some(kept), Some(next), _) => (kept, value, next),
                (_, _, Some(kept)) if ends_word => (kept, value, after),
                _ => (before, name, after),
            };
        replaced.extend([kept, inserted]);
        rest = next;
    }
    replaced + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_replaced_in_each_spelling_and_its_name_alone_is_not() {
        let text = "${ROOT}/a \"${ROOT:-.}/b\" $ROOT/c $ROOTS ROOT ${ROOT";
        assert_eq!(replace_variable(text, "ROOT", "/p"), "/p/a \"/p/b\" /p/c $ROOTS ROOT ${ROOT");
    }
}
