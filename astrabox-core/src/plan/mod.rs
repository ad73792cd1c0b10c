//! The wanted state of a home, worked out without looking at any.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::agent::{McpServer, Plugin, PluginName, ServerName, Skill};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::{Digest, RelPath};
use crate::program::{
    AgentProgram, Draft, Entry, Extensions, HomeCheck, Item, Layout, Need, Place, PluginOutline,
    Rival, Sandbox, SkillRules, Subject,
};

/// All that an Agent adds to its program, fetched and ready to be planned.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// The servers, as the program should see them. One that is disabled is left out of the plan.
    pub servers: Vec<McpServer>,
    /// The Skills.
    pub skills: Vec<Skill>,
    /// The plugins.
    pub plugins: Vec<Plugin>,
    /// The Agent's `engine_options`.
    pub engine_options: Map<String, Value>,
}

/// The entries that a home should hold, and what the embedder must do in the sandbox.
///
/// A plan knows nothing of any one home and holds no secret. [`apply`](Self::apply) it,
/// [`diff`](Self::diff) it or [`write_tar`](Self::write_tar) it, any number of times.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) program: &'static str,
    pub(crate) export_only: bool,
    pub(crate) layout: Layout,
    pub(crate) places: Vec<Place>,
    /// Where the program looks for Skills, if it knows them by their frontmatter.
    pub(crate) named_by_frontmatter: Vec<RelPath>,
    pub(crate) items: Vec<Item>,
    pub(crate) extensions: Extensions,
    pub(crate) home_check: Option<HomeCheck>,
    needs: Vec<(Need, Pointer)>,
    dropped: BTreeSet<(PluginName, ServerName)>,
    /// What the embedder must do in the sandbox.
    pub sandbox: Sandbox,
}

impl Plan {
    /// Plans a home for a program. The plan must not be applied if there is an error beside it;
    /// it is there so that later checks can still run.
    pub fn build(
        program: &dyn AgentProgram,
        resolved: &Resolved,
        layout: &Layout,
    ) -> (Self, Diagnostics) {
        let declaration = program.declaration();
        let layout = layout.of(declaration);
        let skills = layout.directory(declaration.skills.directory);
        let mut draft = Draft::new(declaration, &layout);
        let servers: Vec<&McpServer> =
            resolved.servers.iter().filter(|server| !server.platform.disabled).collect();
        draft.servers.extend(servers.iter().map(|server| server.name.clone()));
        announce_root(&mut draft);
        program.start(&mut draft);
        draft.problems.extend(declaration.check_distinct(&servers));
        for server in &servers {
            draft.begin(Subject::Server(server.name.to_string()), &server.origin.pointer);
            draft.problems.extend(declaration.check_server(server));
            program.server(server, &mut draft);
        }
        for Skill { name, origin, files, .. } in &resolved.skills {
            draft.begin(Subject::Skill(name.to_string()), origin);
            draft.problems.keep(declaration.check_skill(name, origin));
            draft.directory(skills.join(&name.into()), files.clone());
            let others = declaration.skills.also_reads.iter().map(|each| layout.directory(*each));
            draft.current.rivals.extend(others.map(|other| Rival::Path(other.join(&name.into()))));
        }
        for plugin in &resolved.plugins {
            draft.begin(Subject::Plugin(plugin.name.to_string()), &plugin.origin);
            program.plugin(plugin, &mut draft);
        }
        for (key, value) in BTreeMap::from_iter(&resolved.engine_options) {
            let at = Pointer::ROOT.join("engine_options").join(key);
            draft.begin_option(key, &at);
            if declaration.engine_options.contains(&key.as_str()) {
                program.option(key, &crate::files::sorted(value), &mut draft);
            } else {
                let help = crate::text::suggest(key, declaration.engine_options.iter().copied());
                draft.refuse(&at, &format!("takes no option `{key}`"), &help);
            }
        }
        draft.begin(Subject::Setting, &Pointer::ROOT);
        let Draft { items, sandbox, needs, dropped, home_check, problems, .. } = draft;
        let mut places = program.places(&layout);
        places.push(Place::Inside(skills));
        let SkillRules { directory, also_reads, by_frontmatter, .. } = declaration.skills;
        let roots = also_reads.iter().chain([&directory]).filter(|_| by_frontmatter);
        let named_by_frontmatter = roots.map(|each| layout.directory(*each)).collect();
        let (program, export_only) = (declaration.id, declaration.export_only);
        let mut plan = Self {
            program,
            export_only,
            layout,
            places,
            named_by_frontmatter,
            items,
            extensions: Extensions::default(),
            home_check,
            needs,
            dropped,
            sandbox,
        };
        let outline =
            |plugin| PluginOutline::new(plugin, plan.plugin_servers(plugin).cloned().collect());
        plan.extensions = Extensions {
            servers: servers.into_iter().cloned().collect(),
            skills: resolved.skills.iter().map(|skill| skill.name.clone()).collect(),
            plugins: resolved.plugins.iter().map(outline).collect(),
        };
        (plan, problems)
    }

    /// The program's id.
    pub fn program(&self) -> &str {
        self.program
    }

    /// What the program itself will download, and the part of the Agent that makes it.
    pub fn needs(&self) -> &[(Need, Pointer)] {
        &self.needs
    }

    /// The servers of a plugin that the program will start.
    pub fn plugin_servers<'a>(&'a self, plugin: &'a Plugin) -> impl Iterator<Item = &'a McpServer> {
        let servers = plugin.servers.iter().map(|each| &each.server);
        servers.filter(|server| !self.dropped.contains(&(plugin.name.clone(), server.name.clone())))
    }

    /// A digest of all that the plan writes and asks for. Equal plans give equal homes.
    pub fn fingerprint(&self) -> Digest {
        let entries = self.items.iter().flat_map(|item| &item.entries).map(|entry| match entry {
            Entry::Value(file, selector, value) => {
                Digest::of_value(&serde_json::json!([file.path, selector, value]))
            }
            Entry::Tree(path, files) => {
                Digest::of_parts([path.as_str().as_bytes(), files.digest().as_ref()])
            }
        });
        let rest = Digest::of_value(&serde_json::json!([self.program, self.sandbox]));
        Digest::of_parts(entries.chain([rest]))
    }
}

/// Names the variable that tells the program where its directory has moved.
fn announce_root(draft: &mut Draft<'_>) {
    let layout = draft.layout;
    match layout.sandbox_home() {
        Some(home) if !home.starts_with('/') && !home.is_empty() => {
            let help = "give the whole path, such as `/home/agent`";
            draft.invalid(&Pointer::ROOT, "the home's path in the sandbox is relative", help);
        }
        _ if !layout.is_moved() => {}
        Some(home) => {
            draft.variable(draft.program.root.variable, format!("{home}/{}", layout.in_root("")))
        }
        None => draft.problems.push(Diagnostic::error(
            Code::InvalidRequest,
            &Pointer::ROOT,
            "the program's directory is moved, and the program must be told its whole path",
            "say where the sandbox will see the home: `Layout::home_path`, or `--home-path`",
        )),
    }
}
