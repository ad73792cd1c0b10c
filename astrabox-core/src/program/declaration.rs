//! What a program supports, as data.

use serde::{Serialize, Serializer};

use super::{McpNames, ModelRules, Tool};
use crate::agent::{
    Approval, McpServer, PartKind, PluginFormat, ServerName, Transport, TransportKind,
};

/// What a program supports. Validation, the JSON Schema and the docs' table all derive from it.
#[derive(Clone, Debug, Serialize)]
pub struct Declaration {
    /// What an Agent's `program` says.
    pub id: &'static str,
    /// The program's name in messages.
    pub title: &'static str,
    /// The command that starts the program.
    pub command: &'static [&'static str],
    /// The release that the conformance suite runs.
    pub tested_version: Option<&'static str>,
    /// The directory that holds the program's configuration.
    pub root: Root,
    /// The transports that the program connects over.
    pub transports: &'static [TransportKind],
    /// The optional fields of a server that the program honours.
    pub fields: &'static [Field],
    /// The program's rules for servers' names.
    pub names: NameRules,
    /// The program's rules for Skills.
    pub skills: SkillRules,
    /// The parts that the program takes, beside servers and Skills.
    pub parts: &'static [PartKind],
    /// The events at which the program can run a hook's command. `None` if it takes every hook.
    pub hook_events: Option<&'static [&'static str]>,
    /// The program's counterparts of Claude Code's tools.
    #[serde(skip)]
    pub tools: &'static [Tool],
    /// How the program names an MCP server's tool.
    #[serde(skip)]
    pub mcp_names: McpNames,
    /// Which models the program can talk to.
    pub models: ModelRules,
    /// How the program gets plugins.
    pub plugins: PluginRules,
    /// The keys of `engine_options` that the program takes.
    pub engine_options: &'static [&'static str],
    /// Whether servers are only listed in a file for others to read, and no model gets their tools.
    pub export_only: bool,
}

/// A program's own directory, and the variable that moves it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Root {
    /// Where the directory is in the home, unless it is moved.
    pub default: &'static str,
    /// The environment variable that tells the program where the directory is.
    pub variable: &'static str,
}

/// A directory that a program reads.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Directory {
    /// A path in the program's [`Root`], which moves with it.
    InRoot(&'static str),
    /// A path in the home.
    InHome(&'static str),
}

/// A field of a server that not every program honours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// `cwd`.
    Cwd,
    /// `timeoutMs`.
    Timeout,
    /// `connectTimeoutMs`.
    ConnectTimeout,
    /// `tools.include`.
    Include,
    /// `tools.exclude`.
    Exclude,
    /// `autoApprove`.
    AutoApprove,
}

/// How a program gets a plugin. A part that it doesn't load with the plugin is written like one of
/// the Agent's own.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PluginRules {
    /// The program's own format, if it loads plugins.
    pub format: Option<PluginFormat>,
    /// Whether a plugin in that format keeps its own files for subagents, commands and all else.
    pub keeps_own_files: bool,
    /// The parts that [`AgentProgram::plugin`](super::AgentProgram::plugin) writes.
    pub loads: &'static [PartKind],
    /// The parts to whose names the program adds the plugin's.
    pub prefixes: &'static [PartKind],
    /// Whether the program gives a plugin's servers and texts `${CLAUDE_PLUGIN_ROOT}` itself.
    pub sets_variables: bool,
    /// Whether it may take a `SKILL.md` for a Skill wherever in a plugin that is.
    pub searches_for_skills: bool,
    /// Where plugins keep their data.
    pub data: Directory,
}

/// How a Skill is kept from the model, so that only a user can start it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkillHiding {
    /// By `disable-model-invocation` in its frontmatter.
    Frontmatter,
    /// By a policy in its `agents/openai.yaml`.
    OpenaiPolicy,
    /// It can't be.
    Impossible,
}

/// What a program does with a shell command in a Skill's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkillShell {
    /// It is text.
    Never,
    /// It runs if the user's rules, or the Skill's `allowed-tools`, allow it.
    IfAllowed,
    /// It runs unasked.
    Always,
}

/// How a program makes tools' names from a server's.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct NameRules {
    /// Which of `-`, `_` and `.` a name may hold.
    pub punctuation: &'static str,
    /// Punctuation marks that the program can't tell from each other.
    pub equivalent_punctuation: &'static str,
    /// The longest name.
    pub max_length: usize,
    /// Names that the program keeps for itself. One that ends in `*` is a prefix.
    pub reserved: &'static [&'static str],
    /// How many characters the program adds to a server's and a tool's name.
    pub tool_name_overhead: usize,
    /// Whether the program shortens a tool's name that is too long for a model, and keeps the tool.
    pub truncates_tool_names: bool,
}

/// Where a program finds Skills, and which it skips.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SkillRules {
    /// Where Skills are installed.
    pub directory: Directory,
    /// Where else the program looks, so that a user's Skill there is a conflict too.
    pub also_reads: &'static [Directory],
    /// Whether the program knows a Skill by its frontmatter's name, and not by its directory's.
    pub named_by_frontmatter: bool,
    /// Names of Skills that the program skips.
    pub reserved: &'static [&'static str],
    /// Whether the program skips a Skill whose description is longer than the specification allows.
    pub limits_description: bool,
    /// How many characters of names and descriptions the program shows to its model.
    pub budget: Option<usize>,
    /// How a Skill is kept from the model.
    pub hiding: SkillHiding,
    /// Whether a Skill's `allowed-tools` lets those tools run unasked.
    pub approves_tools: bool,
    /// Whether the program runs the `hooks` of a Skill's frontmatter.
    pub runs_hooks: bool,
    /// What the program does with a shell command that follows `!` in backticks.
    pub shell: SkillShell,
}

impl Field {
    /// Every field.
    pub const ALL: &[Self] = &[
        Self::Cwd,
        Self::Timeout,
        Self::ConnectTimeout,
        Self::Include,
        Self::Exclude,
        Self::AutoApprove,
    ];

    /// The field's keys in a server, joined by dots.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cwd => "cwd",
            Self::Timeout => "timeoutMs",
            Self::ConnectTimeout => "connectTimeoutMs",
            Self::Include => "tools.include",
            Self::Exclude => "tools.exclude",
            Self::AutoApprove => "autoApprove",
        }
    }

    /// The fields that a server sets.
    pub fn of(server: &McpServer) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|field| match field {
            Self::Cwd => {
                matches!(&server.transport, Transport::Stdio(stdio) if stdio.cwd.is_some())
            }
            Self::Timeout => server.timeout_ms.is_some(),
            Self::ConnectTimeout => server.connect_timeout_ms.is_some(),
            Self::Include => server.tools.include.is_some(),
            Self::Exclude => !server.tools.exclude.is_empty(),
            Self::AutoApprove => !server.approval.is_none(),
        })
    }

    /// Takes the field out of a server, unless the server would then be another, or be less
    /// restricted.
    pub(crate) fn remove_if_harmless(self, server: &mut McpServer) -> bool {
        match self {
            Self::Timeout => server.timeout_ms = None,
            Self::ConnectTimeout => server.connect_timeout_ms = None,
            Self::AutoApprove => server.approval = Approval::NONE,
            Self::Cwd | Self::Include | Self::Exclude => return false,
        }
        true
    }
}

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl SkillHiding {
    /// The file of a Skill that holds [`POLICY`](Self::POLICY).
    pub const POLICY_FILE: &str = "agents/openai.yaml";
    /// What hides a Skill in the way of [`OpenaiPolicy`](Self::OpenaiPolicy).
    pub const POLICY: &str = "policy:\n  allow_implicit_invocation: false\n";
}

impl NameRules {
    /// The rules of a program that takes any name, and offers `mcp__server__tool`.
    pub const USUAL: Self = Self {
        punctuation: "-_.",
        equivalent_punctuation: "_.",
        max_length: 128,
        reserved: &[],
        tool_name_overhead: "mcp____".len(),
        truncates_tool_names: false,
    };

    /// The nearest name to a server's that has none of the punctuation and length that the program
    /// refuses.
    pub(crate) fn nearest(&self, name: &ServerName) -> ServerName {
        let is_banned = |c: char| c.is_ascii_punctuation() && !self.punctuation.contains(c);
        let allowed = name.as_str().replace(is_banned, "-");
        allowed[..allowed.len().min(self.max_length)].parse().unwrap_or_else(|_| name.clone())
    }

    /// A server's name in a form that is the same for those that the program can't tell apart.
    pub(crate) fn fold(&self, name: &str) -> String {
        name.replace(|c| self.equivalent_punctuation.contains(c), "\0")
    }
}

impl SkillRules {
    /// The rules of a program that loads whatever is in one directory.
    pub const fn at(directory: Directory) -> Self {
        Self {
            directory,
            also_reads: &[],
            named_by_frontmatter: true,
            reserved: &[],
            limits_description: false,
            budget: None,
            hiding: SkillHiding::Frontmatter,
            approves_tools: false,
            runs_hooks: false,
            shell: SkillShell::Never,
        }
    }

    /// A Skill's text with nothing that the program would run unasked.
    pub fn without_shell(&self, text: String) -> String {
        if self.shell == SkillShell::Always { text.replace("!`", "! `") } else { text }
    }
}

impl PluginRules {
    /// The rules of a program that knows nothing of plugins.
    pub const PART_BY_PART: Self = Self {
        format: None,
        keeps_own_files: false,
        loads: &[],
        prefixes: &[],
        sets_variables: false,
        searches_for_skills: true,
        data: Directory::InHome(".local/share/astrabox"),
    };

    /// The rules of one that can load a plugin's Skills where they are.
    pub const SKILLS_IN_PLACE: Self = Self { loads: &[PartKind::Skill], ..Self::PART_BY_PART };
}

impl Declaration {
    /// Whether the program takes a kind of part.
    pub fn takes(&self, kind: PartKind) -> bool {
        matches!(kind, PartKind::Server | PartKind::Skill) || self.parts.contains(&kind)
    }

    /// A program that takes every transport and nothing optional. Start from it with `..`.
    pub const fn new(id: &'static str, title: &'static str, root: Root) -> Self {
        Self {
            id,
            title,
            command: &[],
            tested_version: None,
            root,
            transports: &[TransportKind::Stdio, TransportKind::Http, TransportKind::Sse],
            fields: &[],
            names: NameRules::USUAL,
            skills: SkillRules::at(Directory::InRoot("skills")),
            parts: &[],
            hook_events: Some(&[]),
            tools: &[],
            mcp_names: McpNames::CLAUDE,
            models: ModelRules { apis: &[], provider_hosts: &[] },
            plugins: PluginRules::PART_BY_PART,
            engine_options: &[],
            export_only: false,
        }
    }
}
