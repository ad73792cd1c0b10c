//! Small scripts for `/bin/sh`, which give a server or a hook what its program doesn't.
//!
//! They find a plugin's directory from `HOME`, so the home can be mounted anywhere. They hold no
//! `${`, which not every program can keep as text.

use std::collections::BTreeMap;

use super::draft::CurrentPlugin;
use crate::agent::{McpServer, Part, Plugin, Stdio, Template, Transport, Variable};
use crate::files::RelPath;

/// The variable in which Claude Code gives the directory that it was started in.
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

/// Whether Claude Code sets a variable for a plugin's servers.
pub(crate) fn is_plugin_variable(name: &str) -> bool {
    [Plugin::ROOT_VARIABLE, Plugin::DATA_VARIABLE, PROJECT_VARIABLE].contains(&name)
}

/// The server as a script that changes the directory and expands the variables itself. `None` if
/// it is no command. `inherits` says which variables the program passes on unasked.
pub(crate) fn launcher(
    server: &McpServer,
    plugin: Option<&CurrentPlugin>,
    inherits: impl Fn(&str) -> bool,
) -> Option<McpServer> {
    let Transport::Stdio(Stdio { command, args, env, cwd }) = &server.transport else {
        return None;
    };
    let mut script = Script::default();
    if let Some(plugin) = plugin {
        script.steps.push(format!("export {PROJECT_VARIABLE}=\"$PWD\""));
        script.steps.extend(plugin_exports(plugin));
    }
    // The command line is expanded first, so that it doesn't see the server's own variables.
    let words: Vec<_> = [command].into_iter().chain(args).map(|word| script.word(word)).collect();
    let directory = cwd.as_ref().map(|cwd| script.word(cwd));
    let assignments: Vec<_> = env.iter().map(|(name, value)| script.assign(name, value)).collect();
    script.steps.push(format!("set -- {}", words.join(" ")));
    script.steps.extend(directory.map(|directory| format!("cd -- {directory}")));
    if !assignments.is_empty() {
        script.steps.push(format!("export {}", assignments.join(" ")));
    }
    script.steps.push("exec \"$@\"".to_owned());

    let mut passed = BTreeMap::new();
    for (_, value) in server.transport.values() {
        for Variable { name, .. } in value.variables() {
            let is_set = name == "HOME" || (plugin.is_some() && is_plugin_variable(name));
            if !is_set && !inherits(name) {
                passed.insert(name.clone(), Template::variable(name));
            }
        }
    }
    let shell = Stdio {
        command: Template::literal("/bin/sh"),
        args: vec![Template::literal("-c"), Template::literal(script.steps.join(" && "))],
        env: passed,
        cwd: None,
    };
    Some(McpServer { transport: Transport::Stdio(shell), ..server.clone() })
}

/// The line that goes before the command of a plugin's hook.
pub(super) fn hook_setup(plugin: &CurrentPlugin) -> String {
    format!("{}\n{}", plugin_exports(plugin).join(" && "), option_exports(&plugin.options))
}

/// The line that gives a hook its plugin's options, if there are any.
pub(super) fn option_exports(options: &BTreeMap<String, Template>) -> String {
    let mut script = Script::default();
    for (name, value) in options {
        let assignment = script.assign(name, value);
        script.steps.push(format!("export {assignment}"));
    }
    if options.is_empty() { String::new() } else { script.steps.join(" && ") + "\n" }
}

fn plugin_exports(CurrentPlugin { root, data, .. }: &CurrentPlugin) -> [String; 3] {
    let export = |names: [&str; 2], path| {
        let path = in_home(path);
        format!("export {}={path} {}={path}", names[0], names[1])
    };
    [
        export([Plugin::ROOT_VARIABLE, "PLUGIN_ROOT"], root),
        export([Plugin::DATA_VARIABLE, "PLUGIN_DATA"], data),
        "mkdir -p \"$PLUGIN_DATA\"".to_owned(),
    ]
}

/// A path in the home, as one word.
pub(crate) fn in_home(path: &RelPath) -> String {
    format!("\"$HOME\"/{}", quoted(path.as_str()))
}

/// Text as one word.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\\''").replace("${", "$''{"))
}

#[derive(Default)]
struct Script {
    steps: Vec<String>,
}

impl Script {
    fn assign(&mut self, name: &str, value: &Template) -> String {
        format!("{name}={}", self.word(value))
    }

    /// A value as one word, in which only its variables are expanded.
    fn word(&mut self, value: &Template) -> String {
        if value.parts().is_empty() {
            return quoted("");
        }
        let spell = |part: &Part| match part {
            Part::Text(text) => quoted(text),
            Part::Secret(name) => quoted(&name.placeholder()),
            Part::Variable(Variable { name, default: None }) => format!("\"${name}\""),
            Part::Variable(Variable { name, default: Some(default) }) => {
                self.with_default(name, default)
            }
        };
        value.parts().iter().map(spell).collect()
    }

    /// Adds a step that chooses between a variable and its default. Hermes passes on a variable
    /// that is unset as the reference to it.
    fn with_default(&mut self, name: &str, default: &str) -> String {
        let chosen = format!("astrabox_{}", self.steps.len());
        let default = quoted(default);
        self.steps.push(format!(
            "case \"${name}\" in ''|'$''{{'*{name}'}}') {chosen}={default};; *) {chosen}=\"${name}\";; esac"
        ));
        format!("\"${chosen}\"")
    }
}
