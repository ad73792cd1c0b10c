//! Decides what becomes of each part of a plugin, apart from its Skills.

use std::mem::take;

use super::{Fitting, PartOutcome, PartReport};
use crate::agent::{Listed, PartKind, PartName, Plugin};
use crate::diagnostic::Diagnostics;
use crate::plan::servers;
use crate::plan::writer::Writer;
use crate::program::{Declaration, Draft, Subject};

/// How plugins tell their programs to sign in to a server. Behind the gateway, the program doesn't.
const SIGN_IN_KEYS: [&str; 3] = ["oauth", "oauth_resource", "scopes"];

impl Fitting {
    /// Whether the program reads the plugin's own files, so that nothing is converted.
    pub(super) fn is_native(&self, program: &Declaration) -> bool {
        program.plugins.format == Some(self.plugin.format) && program.plugins.keeps_own_files
    }

    pub(super) fn fit_extras(&mut self, writer: &Writer<'_>) {
        let program = writer.draft.program;
        let is_own_format = self.is_native(program);
        for extra in &self.plugin.extras {
            let mut part = PartReport::new(PartKind::Other, &extra.name);
            let lacking = format!("{} has no use for that", program.title);
            if let Some(why) = extra.fault.clone().or((!is_own_format).then_some(lacking)) {
                part.leave_out(&why);
                if extra.is_restriction {
                    let why = extra.fault.as_deref().unwrap_or("only its own program has that");
                    self.failed_restriction =
                        Some(format!("its {} can't take effect: {why}", extra.name));
                }
            }
            self.report.parts.push(part);
        }
    }

    pub(super) fn fit_hooks(&mut self, writer: &Writer<'_>) {
        for hook in take(&mut self.plugin.parts.hooks) {
            let mut part = PartReport::new(PartKind::Hook, hook.value.event());
            if part.take_in(&writer.try_hook(&hook)) {
                self.plugin.parts.hooks.push(hook);
            } else if hook.value.is_guard() {
                let why = part.detail.as_deref().unwrap_or_default();
                self.failed_restriction =
                    Some(format!("its `PreToolUse` hook can't take effect: {why}"));
            }
            self.report.parts.push(part);
        }
    }

    pub(super) fn fit_servers(&mut self, writer: &mut Writer<'_>) {
        let program = writer.draft.program;
        if self.failed_restriction.is_some() {
            return;
        }
        for mut listed in take(&mut self.plugin.servers) {
            let route = writer
                .resolved
                .plugin_routes
                .get(&(self.plugin.name.clone(), listed.server.name.clone()));
            let misses_gateway = matches!(route, Some(None));
            let route = route.and_then(Option::as_ref);
            if let Some(route) = route {
                listed.server = route.address.clone();
                listed.native.retain(|key, _| !SIGN_IN_KEYS.contains(&key.as_str()));
            }
            let server = &mut listed.server;
            let mut part = self.part(PartKind::Server, &server.name, program, Subject::Server);
            for (field, _) in program.lacking_fields(server) {
                if field.remove_if_harmless(server) {
                    part.convert(&format!("without its `{}`", field.as_str()));
                }
            }
            if misses_gateway {
                part.convert("direct, since the gateway can't serve it");
            }
            if listed.native.contains_key("oauth") && !self.is_native(program) {
                part.convert("without its `oauth`, which only the gateway would use");
            }
            let has_own_names = program.plugins.prefixes.contains(&PartKind::Server);
            match servers::fit(server, writer) {
                Ok(_) if !has_own_names && !writer.take_server_name(&server.name) => {
                    part.leave_out("another server has its name");
                }
                Ok((fitted, warnings)) => {
                    writer.draft.problems.extend(warnings);
                    self.servers.push(fitted);
                    self.upstreams.extend(route.map(|route| route.upstream.clone()));
                    self.plugin.servers.push(listed);
                }
                Err(refusals) => {
                    part.take_in(&refusals);
                }
            }
            self.report.parts.push(part);
        }
    }

    pub(super) fn fit_instructions(&mut self, writer: &Writer<'_>) {
        let Some(text) = self.plugin.parts.joined_instructions() else { return };
        let program = writer.draft.program;
        let subject = |_| Subject::Instructions(Some(self.plugin.name.to_string()));
        let mut part = self.part(PartKind::Instructions, "instructions", program, subject);
        let found = writer
            .draft
            .rehearse(&self.plugin.origin, |draft| writer.program.instructions(&text, draft));
        if !part.take_in(&found) {
            self.plugin.parts.instructions.clear();
        }
        self.report.parts.push(part);
    }

    pub(super) fn fit_subagents(&mut self, writer: &mut Writer<'_>) {
        let program = writer.draft.program;
        for mut subagent in take(&mut self.plugin.parts.subagents) {
            let own_name = subagent.value.name.clone();
            let name = self.shared_name(PartKind::Subagent, &own_name, program).flattened();
            let mut part =
                self.renamed_part(PartKind::Subagent, &own_name, &name, program, Subject::Subagent);
            subagent.value.name = name.clone();
            let found =
                self.rehearse(writer, |draft| writer.program.subagent(&subagent.value, draft));
            let has_own_names = program.plugins.prefixes.contains(&PartKind::Subagent);
            if part.take_in(&found) && !has_own_names && !writer.taken.subagents.insert(name) {
                part.leave_out("another subagent has its name");
            }
            if part.outcome != PartOutcome::LeftOut {
                self.plugin.parts.subagents.push(subagent);
            }
            self.report.parts.push(part);
        }
    }

    pub(super) fn fit_commands(&mut self, writer: &mut Writer<'_>) {
        let program = writer.draft.program;
        for Listed { value: mut command, pointer } in take(&mut self.plugin.parts.commands) {
            let own_name = command.name.clone();
            let name = self.shared_name(PartKind::Command, &own_name, program);
            let mut part =
                self.renamed_part(PartKind::Command, &own_name, &name, program, Subject::Command);
            let found = self.rehearse(writer, |draft| writer.program.command(&command, draft));
            let has_own_names = program.plugins.prefixes.contains(&PartKind::Command);
            if program.parts.contains(&PartKind::Command)
                && part.take_in(&found)
                && (has_own_names || writer.taken.commands.insert(name.clone()))
            {
                command.name = name;
                self.plugin.parts.commands.push(Listed { value: command, pointer });
            } else {
                part = self.command_as_skill(&command, writer);
            }
            self.report.parts.push(part);
        }
    }

    /// Lists the parts that no step has seen, of a plugin that is left out.
    pub(super) fn list_remaining_parts(&mut self) {
        let Plugin { servers, skills, parts, .. } = &self.plugin;
        let list = &mut self.report.parts;
        list.extend(
            servers.iter().map(|listed| PartReport::new(PartKind::Server, &listed.server.name)),
        );
        list.extend(skills.iter().map(|skill| PartReport::new(PartKind::Skill, &skill.name)));
        list.extend(
            parts
                .instructions
                .first()
                .map(|_| PartReport::new(PartKind::Instructions, "instructions")),
        );
        list.extend(
            parts
                .subagents
                .iter()
                .map(|part| PartReport::new(PartKind::Subagent, &part.value.name)),
        );
        list.extend(
            parts.commands.iter().map(|part| PartReport::new(PartKind::Command, &part.value.name)),
        );
    }

    /// What the program would say to a subagent or a command. To one of its own it says nothing.
    fn rehearse<'a>(&self, writer: &Writer<'a>, write: impl FnOnce(&mut Draft<'a>)) -> Diagnostics {
        if self.is_native(writer.draft.program) {
            return Diagnostics::new();
        }
        writer.draft.rehearse(&self.plugin.origin, write)
    }

    /// A part's name among all those of its kind: `PLUGIN:NAME`, as Claude Code has it, unless the
    /// program sees to that itself. A subagent that has the plugin's name in its own keeps that.
    fn shared_name(&self, kind: PartKind, name: &PartName, program: &Declaration) -> PartName {
        let plugin = self.plugin.name.as_str();
        let says_plugin = kind == PartKind::Subagent && name.as_str().starts_with(plugin);
        if self.is_native(program) || program.plugins.prefixes.contains(&kind) || says_plugin {
            return name.clone();
        }
        PartName::nearest(&format!("{plugin}:{name}")).unwrap_or_else(|| name.clone())
    }

    fn renamed_part(
        &self,
        kind: PartKind,
        own_name: &PartName,
        name: &PartName,
        program: &Declaration,
        subject: fn(String) -> Subject,
    ) -> PartReport {
        let installed_as = (name != own_name).then(|| name.to_string());
        PartReport {
            name: own_name.to_string(),
            installed_as,
            ..self.part(kind, name, program, subject)
        }
    }

    /// A part that loads. `subject` makes its extension from its name, if it is written apart.
    pub(super) fn part(
        &self,
        kind: PartKind,
        name: impl ToString,
        program: &Declaration,
        subject: impl FnOnce(String) -> Subject,
    ) -> PartReport {
        let subject = (!program.plugins.loads.contains(&kind)).then(|| subject(name.to_string()));
        PartReport { subject, ..PartReport::new(kind, name) }
    }
}

impl PartReport {
    /// Records what a rehearsal found, and says whether the part can be written.
    fn take_in(&mut self, found: &Diagnostics) -> bool {
        if let Some(refusal) = found.iter().find(|problem| problem.is_error()) {
            self.leave_out(&refusal.message);
            return false;
        }
        for change in found.iter() {
            self.convert(&change.message);
        }
        true
    }
}
