//! Fits a plugin to a program, part by part, and writes it.
//!
//! Fitting leaves only parts that the program accepts, under names that are free. The program then
//! writes those that it loads with the plugin, and the rest are written like the Agent's own.

mod fit;
mod report;
mod skills;

use std::sync::Arc;

use super::servers::FittedServer;
use super::writer::Writer;
use crate::agent::{McpServer, PartKind, Plugin, PluginServer};
use crate::diagnostic::{Code, Diagnostic};
use crate::files::{File, RelPath};
use crate::program::{CurrentPlugin, KnownServer, PluginOutline, Subject};
pub use report::{PartOutcome, PartReport, PluginReport};

/// A plugin on its way to a program.
pub(super) struct Fitting {
    /// Each step takes out what the program won't get.
    plugin: Plugin,
    context: CurrentPlugin,
    pub servers: Vec<FittedServer>,
    /// What the gateway connects to, for those of its servers that are an address there.
    pub upstreams: Vec<McpServer>,
    report: PluginReport,
    /// A restriction that can't hold, for which nothing of the plugin is written.
    failed_restriction: Option<String>,
}

impl Fitting {
    /// The plugin's servers, as its hooks and subagents name them.
    pub(super) fn known_servers(&self) -> impl Iterator<Item = KnownServer> {
        let name =
            |server: &FittedServer| format!("plugin_{}_{}", self.plugin.name, server.original.name);
        self.servers.iter().map(move |server| server.known_as(&name(server)))
    }
}

impl Writer<'_> {
    /// Fits a plugin's hooks and servers. Its other parts may name any plugin's servers, so they
    /// wait until all of those are known.
    pub(super) fn start_plugin(&mut self, plugin: &Plugin) -> Fitting {
        let layout = self.draft.layout();
        let data_folder = layout.directory(self.draft.program.plugins.data);
        let context = CurrentPlugin {
            name: plugin.name.clone(),
            pin: plugin.pin.clone(),
            root: self.program.plugin_directory(&plugin.name, layout),
            data: data_folder.join(&RelPath::trusted(format!("{}-astrabox", plugin.name))),
            options: Arc::new(plugin.options.clone()),
        };
        let mut fitting = Fitting {
            plugin: plugin.clone(),
            context,
            servers: Vec::new(),
            upstreams: Vec::new(),
            report: PluginReport { name: plugin.name.clone(), parts: Vec::new() },
            failed_restriction: None,
        };
        self.draft.plugin = Some(fitting.context.clone());
        fitting.fit_extras(self);
        fitting.fit_hooks(self);
        fitting.fit_servers(self);
        self.draft.plugin = None;
        fitting
    }

    pub(super) fn finish_plugin(&mut self, mut fitting: Fitting) -> PluginReport {
        self.draft.plugin = Some(fitting.context.clone());
        if let Some(restriction) = fitting.failed_restriction.take() {
            fitting.list_remaining_parts();
            fitting.report.leave_out("with the whole plugin");
            let message =
                format!("the plugin `{}` is left out, since {restriction}", fitting.plugin.name);
            self.warn_unusable(&fitting, message, "use it on a program where that holds");
        } else {
            fitting.fill_in_directories(self);
            fitting.fit_skills(self);
            fitting.fit_instructions(self);
            fitting.fit_subagents(self);
            fitting.fit_commands(self);
            self.write_plugin(&mut fitting);
            let left_out = fitting.report.describe(PartOutcome::LeftOut);
            if !left_out.is_empty() {
                let message = format!(
                    "parts of the plugin `{}` are left out: {left_out}",
                    fitting.plugin.name
                );
                self.warn_unusable(&fitting, message, "the rest of it loads");
            }
        }
        self.draft.plugin = None;
        fitting.report.parts.sort_by_key(|part| part.kind);
        fitting.report
    }

    fn write_plugin(&mut self, fitting: &mut Fitting) {
        let loads = |kind| self.draft.program.plugins.loads.contains(&kind);
        let [loads_servers, loads_skills, loads_hooks] =
            [PartKind::Server, PartKind::Skill, PartKind::Hook].map(loads);
        let plugin = &mut fitting.plugin;
        if loads_servers {
            for (listed, fitted) in plugin.servers.iter_mut().zip(&fitting.servers) {
                *listed = PluginServer::new(
                    self.passed.add_to(fitted),
                    std::mem::take(&mut listed.native),
                );
            }
        }
        // Its servers may start in its directory, which exists only with a file in it.
        if plugin.files.iter().len() == 0 {
            plugin.files.insert(RelPath::trusted(".keep"), File::new(""));
        }
        let subject = Subject::Plugin(plugin.name.to_string());
        self.draft.begin(subject.clone(), &plugin.origin);
        let has_guard = plugin.parts.hooks.iter().any(|hook| hook.value.is_guard());
        if has_guard || plugin.extras.iter().any(|extra| extra.is_restriction) {
            self.draft.mark_guard();
        }
        self.draft.outline().add_plugin(plugin);
        for server in fitting.servers.iter().filter(|_| loads_servers) {
            self.outline_server(server);
        }
        self.quietly(|program, draft| program.plugin(plugin, draft));
        if !loads_hooks && !plugin.parts.hooks.is_empty() {
            self.hooks(&plugin.parts.hooks, subject);
        }
        let within = fitting.servers.iter().filter(|_| loads_servers);
        self.installed.plugins.push(PluginOutline {
            name: plugin.name.clone(),
            servers: within.map(|server| server.written.clone()).collect(),
            has_skills: loads_skills && !plugin.skills.is_empty(),
            has_hooks: !plugin.parts.hooks.is_empty(),
        });
        self.write_parts_apart(fitting);
    }

    /// Writes the parts that the program doesn't load with the plugin.
    fn write_parts_apart(&mut self, fitting: &Fitting) {
        let rules = &self.draft.program.plugins;
        let is_apart = |kind| !rules.loads.contains(&kind);
        let Plugin { origin, parts, .. } = &fitting.plugin;
        if is_apart(PartKind::Server) {
            fitting.servers.iter().for_each(|server| self.server(server));
        }
        self.plugin_skills(fitting);
        if let Some(text) = parts.joined_instructions().filter(|_| is_apart(PartKind::Instructions))
        {
            self.instructions(&text, origin);
        }
        if fitting.is_native(self.draft.program) {
            return;
        }
        if is_apart(PartKind::Subagent) {
            parts.subagents.iter().for_each(|subagent| self.subagent(subagent));
        }
        if is_apart(PartKind::Command) {
            parts.commands.iter().for_each(|command| self.command(command));
        }
    }

    fn warn_unusable(&mut self, fitting: &Fitting, message: String, help: &str) {
        let warning =
            Diagnostic::warning(Code::ContentUnusable, &fitting.plugin.origin, message, help);
        self.draft.problems.push(warning);
    }
}
