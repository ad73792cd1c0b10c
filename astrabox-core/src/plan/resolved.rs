//! All that an Agent comes to once its sources are read: one Skill and one plugin of each name.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::Target;
use super::extensions::{Extensions, Selected};
use super::gateway::{self, PluginRoute};
use super::grants::Grants;
use super::name_conflicts::{distinct_parts, distinct_plugins, distinct_skills};
use crate::agent::{
    Agent, McpServer, Parts, Plugin, PluginName, ServerName, Skill, Template, Unsupported,
};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::Digest;
use crate::limits;
use crate::net::Pin;
use crate::program::{Declaration, ModelSetup};
use crate::secret::{GitGrant, Injection, Principal};

/// All that an Agent adds to its program, fetched and ready to be planned.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Resolved {
    /// The model.
    pub model: Option<ModelSetup>,
    /// The Agent's `env`, with a placeholder for each secret.
    pub env: BTreeMap<String, String>,
    /// The servers, as the program should see them. One that is disabled is left out of the plan.
    pub servers: Vec<McpServer>,
    /// The Skills, in the order of their names.
    pub skills: Vec<Skill>,
    /// The Agent's own instructions, subagents, commands and hooks.
    pub parts: Parts,
    /// What becomes of a part that the program lacks.
    pub unsupported: Unsupported,
    /// The plugins, in the order of their names.
    pub plugins: Vec<Plugin>,
    /// The Agent's `engine_options`.
    pub engine_options: Map<String, Value>,
    /// The rules for the egress proxy, one for each placeholder in `env` and `servers`.
    pub injections: Vec<Injection>,
    /// The repositories that the egress proxy adds a credential for.
    pub repositories: Vec<GitGrant>,
    pub(crate) part_pins: BTreeMap<Pointer, Pin>,
    pub(crate) plugin_routes: BTreeMap<(PluginName, ServerName), Option<PluginRoute>>,
}

/// What an Agent's sources turned out to hold.
#[derive(Clone, Debug, Default)]
pub struct FetchedContent {
    /// The Skills, of which several may have one name.
    pub skills: Vec<Skill>,
    /// The plugins, likewise.
    pub plugins: Vec<Plugin>,
    /// The instructions, subagents and commands.
    pub parts: Parts,
    /// Where the sources of those stood, by the entries that name them.
    pub part_pins: BTreeMap<Pointer, Pin>,
}

impl FetchedContent {
    /// Adds what other sources hold.
    pub fn extend(&mut self, Self { skills, plugins, parts, part_pins }: Self) {
        self.skills.extend(skills);
        self.plugins.extend(plugins);
        self.parts.extend(parts);
        self.part_pins.extend(part_pins);
    }

    /// The same for two contents that would install the same, whatever their pins.
    pub fn digest(&self) -> Digest {
        let skills = self.skills.iter().map(|skill| skill.files.digest());
        let plugins = self.plugins.iter().map(Plugin::digest);
        let for_users_only = self.parts.commands.iter().map(|it| it.value.is_for_users_only);
        let parts = Digest::of_value(&json!([self.parts, Vec::from_iter(for_users_only)]));
        Digest::of_parts(skills.chain(plugins).chain([parts]))
    }

    /// The names of its Skills, plugins, subagents and commands.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let skills = self.skills.iter().map(|skill| skill.name.as_str());
        let subagents = self.parts.subagents.iter().map(|it| it.value.name.as_str());
        let commands = self.parts.commands.iter().map(|it| it.value.name.as_str());
        skills.chain(self.plugins.iter().flat_map(Plugin::names)).chain(subagents).chain(commands)
    }
}

impl Resolved {
    /// Where the source of the instructions, subagents or commands at a pointer stood. The
    /// instructions are one text, which has a pin if only one source has a part in it.
    pub(super) fn pin_of_part(&self, at: &Pointer) -> Option<&Pin> {
        if at.as_str() != "/instructions" {
            return self.part_pins.get(at);
        }
        let texts = self.parts.instructions.iter();
        let mut pins: BTreeSet<_> =
            texts.filter_map(|it| self.part_pins.get(&it.pointer)).collect();
        pins.pop_first().filter(|_| pins.is_empty())
    }

    /// Resolves an Agent without fetching or looking up anything. The result has its own servers,
    /// its connectors, its inline Skills and its options. Of its sources, only the names that it
    /// gives to their Skills are checked.
    pub fn without_fetching(
        agent: &Agent,
        program: Option<&Declaration>,
        target: &Target,
    ) -> (Self, Diagnostics) {
        let (extensions, mut problems) =
            Extensions::gather(agent, Selected::default(), program, target);
        problems.extend(extensions.check_renamed_skills(program));
        let resolved = problems.absorb(extensions.resolve(
            FetchedContent::default(),
            Grants::default(),
            target,
        ));
        (resolved, problems)
    }
}

impl Extensions {
    /// Joins what was fetched with what the Agent holds itself.
    pub fn resolve(
        &self,
        fetched: FetchedContent,
        grants: Grants,
        target: &Target,
    ) -> (Resolved, Diagnostics) {
        let FetchedContent { mut skills, plugins, mut parts, part_pins } = fetched;
        skills.extend(self.inline_skills.iter().cloned());
        parts.extend(self.parts.clone());

        let mut problems = Diagnostics::new();
        let Grants { injections, repositories, hosts: _ } = grants;
        let caller = Principal::Caller(target.caller.clone());
        let variable = |(name, value): (&String, &Template)| {
            (name.clone(), value.with_placeholders(&caller, &injections).unmarked())
        };
        let model = self.model.as_ref().map(|model| ModelSetup {
            name: model.name.clone(),
            endpoint: model.endpoint.clone(),
            key: model
                .key
                .as_ref()
                .map(|key| key.with_placeholders(&caller, &injections).unmarked()),
        });
        let plugins = problems.absorb(distinct_plugins(plugins));
        let resolved = Resolved {
            model,
            parts: problems.absorb(distinct_parts(parts)),
            unsupported: self.unsupported,
            env: self.env.iter().map(variable).collect(),
            servers: self.servers_as_the_program_sees_them(&injections, target),
            skills: problems.absorb(distinct_skills(skills)),
            plugin_routes: self.route_plugins(&plugins, &injections, target),
            plugins,
            engine_options: self.engine_options.clone(),
            injections,
            repositories,
            part_pins,
        };
        problems.keep(check_size(&resolved));
        problems.keep(check_parts_size(&resolved.parts));
        (resolved, problems)
    }

    /// Secrets become placeholders, and a server behind the gateway is only its address there.
    fn servers_as_the_program_sees_them(
        &self,
        injections: &[Injection],
        target: &Target,
    ) -> Vec<McpServer> {
        let at_gateway = |server: &McpServer| gateway::address(server, &server.name, target);
        let mut servers: Vec<McpServer> =
            self.direct_servers.iter().map(|server| server.with_placeholders(injections)).collect();
        servers.extend(self.gateway_servers.iter().filter_map(at_gateway));
        servers.sort_by(|a, b| a.name.cmp(&b.name));
        servers
    }
}

fn check_size(Resolved { skills, plugins, .. }: &Resolved) -> Result<(), Diagnostic> {
    let trees =
        skills.iter().map(|skill| &skill.files).chain(plugins.iter().map(|plugin| &plugin.files));
    let files: usize = trees.clone().map(|tree| tree.iter().len()).sum();
    let bytes: u64 = trees.map(|tree| tree.size()).sum();
    let fits = skills.len() <= limits::SKILLS
        && plugins.len() <= limits::SKILLS
        && files <= limits::FILES
        && bytes <= limits::TOTAL_BYTES;
    if fits {
        return Ok(());
    }
    let message = format!(
        "the Agent installs more than {} Skills or plugins, {} files or {} GiB",
        limits::SKILLS,
        limits::FILES,
        limits::TOTAL_BYTES >> 30
    );
    let help = "name fewer or smaller sources";
    Err(Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, help))
}

fn check_parts_size(
    Parts { instructions, subagents, commands, .. }: &Parts,
) -> Result<(), Diagnostic> {
    let bytes: usize = instructions.iter().map(|text| text.value.len()).sum();
    if bytes <= limits::PROMPT_BYTES && subagents.len().max(commands.len()) <= limits::SKILLS {
        return Ok(());
    }
    let message = format!(
        "the Agent has more than {} MiB of instructions, or more than {} subagents or commands",
        limits::PROMPT_BYTES >> 20,
        limits::SKILLS
    );
    let help = "move what the model needs only sometimes into Skills";
    Err(Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, help))
}
