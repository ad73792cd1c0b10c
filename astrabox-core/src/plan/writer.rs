//! Has a program write one part after another, and keeps account of what it has got.

use std::collections::BTreeSet;

use serde_json::json;

use super::Resolved;
use super::launchers::Launchers;
use super::servers::FittedServer;
use super::variables::PassedVariables;
use crate::agent::{
    Command, Hook, Listed, PartKind, PartName, ServerName, Skill, SkillName, Subagent,
};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::RelPath;
use crate::program::{AgentProgram, Draft, Installed, SubagentOutline, Subject};
use crate::review::Outline;

/// Writes parts that the program is known to accept, each as an extension of its own.
pub(super) struct Writer<'a> {
    pub program: &'a dyn AgentProgram,
    pub resolved: &'a Resolved,
    pub draft: Draft<'a>,
    pub launchers: Launchers<'a>,
    pub passed: PassedVariables<'a>,
    pub installed: Installed,
    pub taken: TakenNames,
    /// The Skills that the model is offered, with the length of each one's description.
    pub listed_skills: Vec<(SkillName, usize)>,
}

/// The names that are in use where the program keeps all parts of a kind together.
#[derive(Default)]
pub(super) struct TakenNames {
    /// As the program tells them apart.
    pub servers: BTreeSet<String>,
    pub skills: BTreeSet<SkillName>,
    pub subagents: BTreeSet<PartName>,
    pub commands: BTreeSet<PartName>,
}

impl Writer<'_> {
    /// Takes a server's name, unless the program couldn't tell it from one that is taken.
    pub(super) fn take_server_name(&mut self, name: &ServerName) -> bool {
        let rules = &self.draft.program.names;
        self.taken.servers.insert(rules.fold(rules.nearest(name).as_str()))
    }

    pub(super) fn server(&mut self, server: &FittedServer) {
        let written = self.passed.add_to(server);
        self.draft.begin(Subject::Server(written.name.to_string()), &written.origin.pointer);
        self.outline_server(server);
        self.quietly(|program, draft| program.server(&written, draft));
        self.installed.servers.push(server.written.clone());
    }

    pub(super) fn outline_server(&mut self, FittedServer { original, .. }: &FittedServer) {
        self.draft.outline().add_server(original);
        let injections = &self.resolved.injections;
        self.draft.outline().add_secrets_in(&json!(original).to_string(), injections);
    }

    /// Starts the Agent's or a plugin's instructions, or one of its subagents or commands.
    fn begin_part(&mut self, subject: Subject, origin: &Pointer) {
        self.draft.begin(subject, origin);
        self.draft.set_pin(self.resolved.pin_of_part(origin));
    }

    /// Every program takes a Skill as the same directory, so no program writes them itself.
    pub(super) fn skill(&mut self, skill: &Skill) {
        let Skill { name, origin, pin, files, description, .. } = skill;
        let draft = &mut self.draft;
        let rules = &draft.program.skills;
        let layout = draft.layout();
        draft.begin(Subject::Skill(name.to_string()), origin);
        draft.set_pin(pin.as_ref());
        *draft.outline() = Outline::of_skill(skill);
        let folder = RelPath::from(name);
        draft.directory(layout.directory(rules.directory).join(&folder), files.clone());
        for other in rules.also_reads {
            draft.conflicts_with_path(layout.directory(*other).join(&folder));
        }
        self.installed.skills.push(name.clone());
        self.listed_skills.push((name.clone(), description.chars().count()));
    }

    pub(super) fn instructions(&mut self, text: &str, origin: &Pointer) {
        let plugin = self.draft.plugin.as_ref().map(|plugin| plugin.name.to_string());
        let subject = Subject::Instructions(plugin);
        self.installed.labelled.push((self.draft.label(PartKind::Instructions), subject.clone()));
        self.begin_part(subject, origin);
        self.quietly(|program, draft| program.instructions(text, draft));
    }

    pub(super) fn subagent(&mut self, Listed { value: subagent, pointer }: &Listed<Subagent>) {
        let name = subagent.name.to_string();
        self.begin_part(Subject::Subagent(name.clone()), pointer);
        let tools = self.quietly(|program, draft| {
            program.subagent(subagent, draft);
            draft.granted_tools(subagent)
        });
        self.installed.subagents.push(SubagentOutline { name, tools: tools.unwrap_or_default() });
    }

    pub(super) fn command(&mut self, Listed { value: command, pointer }: &Listed<Command>) {
        self.begin_part(Subject::Command(command.name.to_string()), pointer);
        *self.draft.outline() = Outline::of_command(command);
        self.quietly(|program, draft| program.command(command, draft));
    }

    /// Adds hooks to the extension that is being written, which is `subject`.
    pub(super) fn hooks(&mut self, hooks: &[Listed<Hook>], subject: Subject) {
        let hooks: Vec<&Hook> = hooks.iter().map(|hook| &hook.value).collect();
        self.installed.labelled.push((self.draft.label(PartKind::Hook), subject));
        self.quietly(|program, draft| program.hooks(&hooks, draft));
    }

    /// What the program would say to one hook.
    pub(super) fn try_hook(&self, Listed { value: hook, pointer }: &Listed<Hook>) -> Diagnostics {
        let declaration = self.draft.program;
        if !declaration.takes(PartKind::Hook) {
            return declaration.lacks(PartKind::Hook, pointer).into();
        }
        match declaration.check_hook(hook, pointer) {
            Ok(()) => self.draft.rehearse(pointer, |draft| self.program.hooks(&[hook], draft)),
            Err(refusal) => refusal.into(),
        }
    }

    /// Writes a part whose warnings a rehearsal has given already.
    pub(super) fn quietly<T>(
        &mut self,
        write: impl FnOnce(&dyn AgentProgram, &mut Draft<'_>) -> T,
    ) -> T {
        let known = std::mem::take(&mut self.draft.problems);
        let written = write(self.program, &mut self.draft);
        let repeated = std::mem::replace(&mut self.draft.problems, known);
        self.draft.problems.extend(repeated.into_iter().filter(Diagnostic::is_error));
        written
    }

    /// Has the program allow the Skills, and warns if it won't show all their descriptions.
    pub(super) fn finish_skills(&mut self) {
        /// What a program's list adds to each name and description, about.
        const MARKUP: usize = 8;

        if self.listed_skills.is_empty() {
            return;
        }
        self.draft.finish_item();
        let names: BTreeSet<_> = self.listed_skills.iter().map(|(name, _)| name.clone()).collect();
        self.program.allow_skills(&Vec::from_iter(names), &mut self.draft);

        let length =
            |(name, description): &(SkillName, usize)| name.as_str().len() + description + MARKUP;
        let total: usize = self.listed_skills.iter().map(length).sum();
        let program = self.draft.program;
        let Some(budget) = program.skills.budget.filter(|budget| total > *budget) else { return };
        let message = format!(
            "the {} Skills' names and descriptions have {total} characters, and {} may show its \
             model only {budget}",
            self.listed_skills.len(),
            program.title
        );
        let help = "name fewer Skills; the model seldom picks one whose description it doesn't see";
        self.draft.problems.push(Diagnostic::warning(
            Code::SkillBudgetExceeded,
            &Pointer::ROOT,
            message,
            help,
        ));
    }
}
