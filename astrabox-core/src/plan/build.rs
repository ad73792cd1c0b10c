//! Asks a program to write each extension, in a fixed order.

use std::collections::BTreeMap;
use std::path::Path;

use super::downloads::Downloads;
use super::launchers::Launchers;
use super::servers::{self, FittedServer};
use super::variables::{self, PassedVariables};
use super::writer::Writer;
use super::{Plan, PluginReport, Resolved, Target, needed_host, network};
use crate::agent::McpServer;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::RelPath;
use crate::program::{
    AgentProgram, Declaration, Draft, Item, Layout, Place, default_plugin_folder,
};

impl Plan {
    /// Plans a home for a program. The plan must not be applied if there is an error beside it;
    /// it is there so that later checks can still run.
    pub fn build(
        program: &dyn AgentProgram,
        resolved: &Resolved,
        target: &Target,
    ) -> (Self, Diagnostics) {
        let declaration = program.declaration();
        let layout = target.layout.for_program(declaration);
        let mut draft = Draft::new(declaration, &layout, &resolved.env);
        apply_layout(&mut draft);
        let mut common_variables = network::set_up(target, &mut draft);
        draft.sandbox.variables.extend(common_variables.clone());
        common_variables.extend(resolved.env.clone());
        program.start(&mut draft);
        if let Some(directory) = layout.sandbox_project() {
            program.trust(directory, &mut draft);
        }

        let launchers = Launchers {
            program: declaration,
            layout: &layout,
            profile: &target.profile,
            env: &resolved.env,
        };
        let mut writer = Writer {
            launchers,
            program,
            resolved,
            draft,
            passed: PassedVariables::new(program, &target.profile, common_variables),
            installed: Default::default(),
            taken: Default::default(),
            listed_skills: Vec::new(),
        };
        let Written { own_servers, plugin_servers, gateway_servers, plugins } =
            write_all(resolved, &mut writer);
        let Writer { draft, passed, installed, .. } = writer;
        let Draft { items, mut sandbox, needs, home_check, mut problems, .. } = draft;
        problems.keep(passed.finish());

        let started_servers = own_servers.iter().chain(&plugin_servers);
        let downloads =
            problems.absorb(Downloads::find(needs, started_servers.clone(), &target.profile));
        let bridged_hosts = started_servers.clone().filter_map(needed_host::bridged_host).collect();
        sandbox.variables.extend(downloads.variables);
        sandbox.commands.extend(launchers.commands(started_servers.clone()));
        problems.extend(variables::check_env(&resolved.env, &sandbox.variables, declaration));
        sandbox.variables.extend(resolved.env.clone());
        problems.extend(variables::check_secrets_reach(started_servers.clone(), resolved));
        sandbox.unset_variables = variables::unset(started_servers, &sandbox.variables);
        sandbox.injections.clone_from(&resolved.injections);
        sandbox.repositories.clone_from(&resolved.repositories);

        let mut places = program.places(&layout);
        places.push(Place::Inside(layout.directory(declaration.skills.directory)));
        places.push(Place::Inside(default_plugin_folder()));
        places.push(network::place());
        problems.extend(check_places(&items, &places, declaration));
        problems.extend(check_overlaps(&items));

        let mut plan = Self {
            program: declaration.id,
            export_only: declaration.export_only,
            named_by_frontmatter: skill_folders_by_frontmatter(declaration, &layout),
            layout,
            places,
            items,
            installed,
            home_check,
            plugin_servers,
            gateway_servers,
            plugins,
            downloads: downloads.hosts,
            bridged_hosts,
            linked: None,
            recorder: Default::default(),
            sandbox,
        };
        plan.link(program, resolved, target);
        (plan, problems)
    }
}

/// What a program has got, as the Agent and its plugins have it.
struct Written {
    own_servers: Vec<McpServer>,
    plugin_servers: Vec<McpServer>,
    gateway_servers: Vec<McpServer>,
    plugins: Vec<PluginReport>,
}

/// The Agent's own parts take their names first. Subagents and hooks may name any server, so all
/// servers are fitted before anything is written.
fn write_all(resolved: &Resolved, writer: &mut Writer<'_>) -> Written {
    let enabled: Vec<&McpServer> =
        resolved.servers.iter().filter(|server| !server.platform.disabled).collect();
    let program = writer.draft.program;
    let renamed: Vec<McpServer> =
        enabled.iter().map(|server| servers::with_allowed_name(server, program)).collect();
    writer.draft.problems.extend(program.check_distinct(&Vec::from_iter(&renamed)));
    let mut own = Vec::new();
    for server in enabled {
        let fitted = servers::fit_own(server, writer);
        own.extend(fitted.filter(|_| writer.take_server_name(&server.name)));
    }
    let fittings: Vec<_> =
        resolved.plugins.iter().map(|plugin| writer.start_plugin(plugin)).collect();
    let known = own.iter().map(|server| server.known_as(server.original.name.as_str()));
    writer.draft.servers =
        known.chain(fittings.iter().flat_map(|plugin| plugin.known_servers())).collect();

    let original = |server: &FittedServer| server.original.clone();
    let is_direct = |server: &McpServer| {
        resolved
            .plugin_routes
            .values()
            .flatten()
            .all(|route| route.address.transport != server.transport)
    };
    let of_plugins = fittings.iter().flat_map(|plugin| &plugin.servers).map(original);
    let plugin_servers = of_plugins.filter(is_direct).collect();
    let gateway_servers = fittings.iter().flat_map(|plugin| plugin.upstreams.clone()).collect();
    for server in &own {
        writer.server(server);
    }
    writer.own_parts(resolved);
    let plugins = fittings.into_iter().map(|plugin| writer.finish_plugin(plugin)).collect();
    writer.finish_skills();
    writer.options(resolved);
    writer.draft.finish_item();
    Written {
        own_servers: own.iter().map(original).collect(),
        plugin_servers,
        gateway_servers,
        plugins,
    }
}

/// Checks the layout's paths, and names the variable that tells the program where its directory has
/// moved.
fn apply_layout(draft: &mut Draft<'_>) {
    let layout = draft.layout();
    if layout.sandbox_project().is_some_and(|project| !project.starts_with('/')) {
        let help = "give the whole path, such as `/work`";
        draft.invalid(&Pointer::ROOT, "the project's path in the sandbox is relative", help);
    }
    if let (Some(store), Some(home)) = (layout.store(), layout.sandbox_home())
        && !home.is_empty()
        && let [mount_point, home] = [store.mount_point(), home].map(Path::new)
        && (mount_point.starts_with(home) || home.starts_with(mount_point))
    {
        let message = "the store's path in the sandbox and the home's lie one inside the other";
        draft.invalid(&Pointer::ROOT, message, "mount the store at a path such as `/mnt/astrabox`");
    }
    match layout.sandbox_home() {
        Some(home) if !home.starts_with('/') && !home.is_empty() => {
            let help = "give the whole path, such as `/home/agent`";
            draft.invalid(&Pointer::ROOT, "the home's path in the sandbox is relative", help);
        }
        Some(home) if layout.is_moved() => {
            let directory = format!("{home}/{}", layout.in_root(""));
            draft.variable(draft.program.root.variable, directory);
        }
        None if layout.is_moved() => {
            let message =
                "the program's directory is moved, and the program must be told its whole path";
            let help =
                "say where the sandbox will see the home: `Layout::home_path`, or `--home-path`";
            draft.invalid(&Pointer::ROOT, message, help);
        }
        _ => {}
    }
}

/// Refuses two parts that would write different things to one place.
fn check_overlaps(items: &[Item]) -> Diagnostics {
    let mut problems = Diagnostics::new();
    let mut writers = BTreeMap::new();
    for item in items {
        for entry in &item.entries {
            let Some((first, other)) = writers.insert(entry.address(), (item, entry)) else {
                continue;
            };
            if other.digest() != entry.digest() && first.subject != item.subject {
                let message =
                    format!("the {} and the {} both need {entry}", first.subject, item.subject);
                let help = "rename or remove one of them";
                problems.push(Diagnostic::error(
                    Code::PartNameConflict,
                    &item.origin,
                    message,
                    help,
                ));
            }
        }
    }
    problems
}

/// The ledger is believed only about declared places, so an entry anywhere else could be written
/// and never removed.
fn check_places(items: &[Item], places: &[Place], program: &Declaration) -> Diagnostics {
    let mut problems = Diagnostics::new();
    for item in items {
        let mut entries = item.entries.iter();
        let Some(stray) = entries.find(|entry| !places.iter().any(|place| place.holds(entry)))
        else {
            continue;
        };
        let message = format!(
            "{} would write the {} to {stray}, which is not among its places",
            program.title, item.subject
        );
        let help = "this is a bug in the program's `AgentProgram`; add that place to `places`";
        problems.push(Diagnostic::error(Code::InternalError, &item.origin, message, help));
    }
    problems
}

fn skill_folders_by_frontmatter(program: &Declaration, layout: &Layout) -> Vec<RelPath> {
    let rules = &program.skills;
    if !rules.named_by_frontmatter {
        return Vec::new();
    }
    let folders = rules.also_reads.iter().chain([&rules.directory]);
    folders.map(|folder| layout.directory(*folder)).collect()
}
