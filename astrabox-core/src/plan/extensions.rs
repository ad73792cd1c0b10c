//! All that an Agent asks for: its own entries, its connectors, and what it selects from a catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::model::ChosenModel;
use super::needed_host::{NeededHost, declared_hosts};
use super::source_request::{SourceRequest, Want};
use super::{Target, gateway, unfillable};
use crate::agent::{
    Agent, Listed, McpServer, Origin, OriginKind, Package, PackageKind, PartEntry, PartKind, Parts,
    PluginFormat, RepositoryEntry, ServerName, Skill, SkillEntry, Template, Trust, Unsupported,
};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::RelPath;
use crate::limits;
use crate::net::{Repository, Source};
use crate::program::Declaration;
use crate::text::suggest;

/// All that an Agent asks for, before anything is fetched.
#[derive(Clone, Debug, Default)]
pub struct Extensions {
    /// The Agent's `env`.
    pub env: BTreeMap<String, Template>,
    /// The hosts that the Agent and its commands name, and those of its repositories.
    pub hosts: Vec<NeededHost>,
    /// The Agent's `repositories`.
    pub repositories: Vec<Listed<RepositoryEntry>>,
    /// The servers that the program starts or connects to itself.
    pub direct_servers: Vec<McpServer>,
    /// The servers that the gateway connects to for it.
    pub gateway_servers: Vec<McpServer>,
    /// The Skills that are written out in the Agent or in the catalog.
    pub inline_skills: Vec<Skill>,
    /// What has to be fetched.
    pub sources: Vec<SourceRequest>,
    /// The Agent's `engine_options`.
    pub engine_options: Map<String, Value>,
    /// The instructions, subagents, commands and hooks that are written out in the Agent.
    pub(super) parts: Parts,
    pub(super) model: Option<ChosenModel>,
    pub(super) unsupported: Unsupported,
}

/// What an Agent's selection from a catalog stands for.
#[derive(Clone, Debug, Default)]
pub struct Selected {
    /// The selected servers.
    pub servers: Vec<McpServer>,
    /// The selected Skills, each with who wrote it.
    pub skills: Vec<(Listed<SkillEntry>, Trust)>,
}

impl Extensions {
    /// Combines an Agent's own entries with those that it selects. `program` is `None` if the Agent
    /// names none that is known.
    pub fn gather(
        agent: &Agent,
        selected: Selected,
        program: Option<&Declaration>,
        target: &Target,
    ) -> (Self, Diagnostics) {
        let mut problems = Diagnostics::new();
        let mut extensions = Self {
            env: agent.env.clone(),
            repositories: agent.repositories.clone(),
            engine_options: agent.engine_options.clone(),
            unsupported: agent.unsupported,
            ..Self::default()
        };
        for (name, value) in &agent.env {
            problems.extend(unfillable::check_variable(name, value, target));
        }

        let mut servers = selected.servers;
        for name in &agent.connectors {
            servers.extend(problems.keep(connector(name, target)));
        }
        servers.extend(agent.mcp_servers.values().cloned());
        for server in servers {
            problems.extend(extensions.add_server(server, program, target));
        }
        problems.keep(extensions.check_server_count(target));
        let hosts = declared_hosts(agent, &extensions.direct_servers);
        extensions.hosts = problems.keep(hosts).unwrap_or_default();
        if let Some(model) = &agent.model {
            match ChosenModel::new(model, &agent.env, program) {
                Ok(model) => extensions.model = Some(model),
                Err(refusal) => problems.extend(agent.unsupported.settle(refusal)),
            }
            extensions.hosts.extend(extensions.model.iter().flat_map(ChosenModel::hosts));
        }
        problems.extend(extensions.add_parts(agent, program));

        let own_skills = agent.skills.iter().map(|skill| (skill.clone(), Trust::Untrusted));
        let mut seen = BTreeSet::new();
        for (skill, trust) in selected.skills.into_iter().chain(own_skills) {
            if seen.insert(skill.value.key()) {
                extensions.add_skill(skill, trust);
            }
        }
        let env = Arc::new(agent.env.clone());
        for package in &agent.packages {
            extensions.add_package(package, &env, program);
        }
        if let Err(excess) = extensions.check_source_count() {
            problems.push(excess);
            extensions.sources.clear();
        }
        (extensions, problems)
    }

    /// Every server, wherever its calls go.
    pub fn servers(&self) -> impl Iterator<Item = &McpServer> + Clone {
        self.direct_servers.iter().chain(&self.gateway_servers)
    }

    fn add_server(
        &mut self,
        mut server: McpServer,
        program: Option<&Declaration>,
        target: &Target,
    ) -> Diagnostics {
        if server.platform.disabled {
            return Diagnostics::new();
        }
        let goes_through_gateway = gateway::takes(&server, &self.env, target);
        // A server that will be left out gets no host and no secret.
        if self.unsupported == Unsupported::Warn
            && !goes_through_gateway
            && let Some(Err(refusal)) = program.map(|program| program.check_transport(&server))
        {
            return self.unsupported.settle(refusal);
        }
        server.origin.set_caller(&target.caller);
        let mut problems = refuse_approval(&server, target);
        if goes_through_gateway {
            problems.extend(gateway::fill_variables(&mut server, &self.env));
            self.gateway_servers.push(server);
        } else {
            let at = server.origin.field(&["args"]);
            problems.keep(
                server
                    .transport
                    .fill_own_variables()
                    .map_err(|why| why.at(Code::LimitExceeded, &at)),
            );
            problems.extend(refuse_oauth(&server));
            problems.extend(unfillable::check_server(&server, &self.env, target));
            self.direct_servers.push(server);
        }
        problems
    }

    /// A source of parts that the program lacks is settled here, so that checking finds that too.
    fn add_parts(&mut self, agent: &Agent, program: Option<&Declaration>) -> Diagnostics {
        let mut sources = Vec::new();
        self.parts = Parts {
            instructions: inline_parts(&agent.instructions, PartKind::Instructions, &mut sources),
            subagents: inline_parts(&agent.subagents, PartKind::Subagent, &mut sources),
            commands: inline_parts(&agent.commands, PartKind::Command, &mut sources),
            hooks: agent.hooks.clone(),
        };
        let mut problems = Diagnostics::new();
        for (kind, request) in sources {
            match program.filter(|program| kind != PartKind::Command && !program.takes(kind)) {
                Some(program) => {
                    problems.extend(self.unsupported.settle(program.lacks(kind, &request.origin)))
                }
                None => self.sources.push(request),
            }
        }
        problems
    }

    fn add_skill(&mut self, Listed { value, pointer }: Listed<SkillEntry>, trust: Trust) {
        let request =
            |source| SourceRequest { trust, ..SourceRequest::new(source, Want::Skills, &pointer) };
        self.sources.push(match value {
            SkillEntry::Inline(skill) => return self.inline_skills.push(skill.to_skill(pointer)),
            SkillEntry::Source(source) => request(source),
            SkillEntry::Renamed { source, name } => {
                SourceRequest { rename: Some(name), ..request(source) }
            }
            SkillEntry::Filtered { source, include, exclude } => {
                SourceRequest { include, exclude, ..request(source) }
            }
        });
    }

    fn add_package(
        &mut self,
        listed: &Listed<Package>,
        env: &Arc<BTreeMap<String, Template>>,
        program: Option<&Declaration>,
    ) {
        let Listed { value: package, pointer } = listed;
        let paths = if package.paths.is_empty() { &[RelPath::ROOT][..] } else { &package.paths };
        let own_format = program.and_then(|program| program.plugins.format);
        let format = package.kind.map(PackageKind::format).or(own_format);
        let config = Arc::new(package.config.clone());
        for path in paths {
            let request = |want, origin| SourceRequest {
                format: format.unwrap_or(PluginFormat::Claude),
                config: config.clone(),
                env: env.clone(),
                ..SourceRequest::new(package.source(path.clone()), want, origin)
            };
            if package.plugins.is_empty() {
                self.sources.push(request(Want::Plugins, pointer));
            }
            for Listed { value: name, pointer } in &package.plugins {
                self.sources.push(request(Want::Named(name.clone()), pointer));
            }
        }
    }

    fn check_server_count(&self, target: &Target) -> Result<(), Diagnostic> {
        let too_many = |message| {
            Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, "remove some")
        };
        if self.servers().count() > limits::SERVERS {
            let limit = limits::SERVERS;
            let message =
                format!("with those that it selects, the Agent has more than {limit} servers");
            return Err(too_many(message));
        }
        if self.gateway_servers.len() > target.max_gateway_servers {
            let limit = target.max_gateway_servers;
            let message = format!("the Agent has more than {limit} servers behind the gateway");
            return Err(too_many(message));
        }
        Ok(())
    }

    fn check_source_count(&self) -> Result<(), Diagnostic> {
        let repositories: BTreeSet<String> =
            self.sources.iter().map(|request| request.source.repository.identity()).collect();
        if repositories.len() <= limits::REPOSITORIES && self.sources.len() <= limits::SKILLS {
            return Ok(());
        }
        let message = format!(
            "the Agent names more than {} repositories or {} sources",
            limits::REPOSITORIES,
            limits::SKILLS
        );
        let help = "name fewer or smaller sources";
        Err(Diagnostic::error(Code::LimitExceeded, &Pointer::ROOT, message, help))
    }
}

/// The parts that are written out. The others are added to `sources`.
fn inline_parts<T: Clone>(
    entries: &[Listed<PartEntry<T>>],
    kind: PartKind,
    sources: &mut Vec<(PartKind, SourceRequest)>,
) -> Vec<Listed<T>> {
    let mut inline = Vec::new();
    for Listed { value, pointer } in entries {
        match value {
            PartEntry::Inline(part) => inline.push(Listed::new(part.clone(), pointer)),
            PartEntry::Source { source } => {
                sources.push((
                    kind,
                    SourceRequest::new(with_file_apart(source), Want::Markdown(kind), pointer),
                ));
            }
        }
    }
    inline
}

/// `./agents/a.md` as the directory `./agents` and the path `a.md`, since only a directory can be
/// a local repository.
fn with_file_apart(source: &Source) -> Source {
    let split = || {
        let Repository::Local(path) = &source.repository else { return None };
        let is_markdown = path.extension()?.eq_ignore_ascii_case("md");
        let directory = path.parent().filter(|_| is_markdown && source.path.is_root())?;
        let file = path.file_name()?.to_str()?.parse().ok()?;
        Some(Source::new(Repository::Local(directory.to_owned()), source.revision.clone(), file))
    };
    split().unwrap_or_else(|| source.clone())
}

fn refuse_approval(server: &McpServer, target: &Target) -> Diagnostics {
    if server.approval.is_none() || target.profile.approvals {
        return Diagnostics::new();
    }
    let at = server.origin.field(&["autoApprove"]);
    let help = "remove it, or have an administrator allow `approvals` in the profile";
    Diagnostic::error(Code::AgentMcpFieldReserved, &at, "the profile allows no `autoApprove`", help)
        .into()
}

fn connector(listed: &Listed<ServerName>, target: &Target) -> Result<McpServer, Diagnostic> {
    let Listed { value: name, pointer } = listed;
    let Some(url) = target.connectors.get(name) else {
        let message = format!("there is no connector `{name}`");
        let help = suggest(name.as_str(), target.connectors.keys().map(ServerName::as_str));
        return Err(Diagnostic::error(Code::InvalidRequest, pointer, message, help));
    };
    let origin = Origin::new(OriginKind::Connector, pointer.clone());
    Ok(McpServer::http(name.clone(), origin, url.clone()))
}

/// What a server that is not behind the gateway may not hold.
fn refuse_oauth(server: &McpServer) -> Diagnostics {
    if server.platform.oauth.is_none() {
        return Diagnostics::new();
    }
    let at = server.origin.field(&["oauth"]);
    let message = "`oauth` is for a remote server behind the gateway, which keeps the tokens";
    let help = "prepare with a gateway, or use a header with `{{secret:NAME}}`";
    Diagnostic::error(Code::EngineCapabilityUnavailable, &at, message, help).into()
}
