//! The Agent: a program, and what is added to it.

mod command;
mod hook;
mod model;
mod package;
mod parts;
mod plugin;
mod prompt_code;
mod read;
mod repository;
mod rules;
pub(crate) mod server;
pub(crate) mod skill;
mod stored;
mod subagent;
mod template;
mod trust;
mod url_template;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::diagnostic::Pointer;
use crate::net::{HostEntry, Source};

pub use command::{Command, Piece};
pub use hook::Hook;
pub use model::{Model, ModelApi};
pub use package::{Package, PackageKind};
pub use parts::{PartEntry, PartKind, PartName, Parts, Unsupported};
pub use plugin::{Plugin, PluginExtra, PluginFormat, PluginName, PluginServer, PluginSkill};
pub(crate) use prompt_code::PromptCode;
pub use repository::RepositoryEntry;
pub(crate) use server::read::ReadMode;
pub use server::{
    Approval, McpServer, OAuthSettings, Origin, OriginKind, PlatformFields, RelaxedChecks, Remote,
    ServerName, Slot, Stdio, ToolFilter, Transport, TransportKind,
};
pub use skill::{InlineSkill, Skill, SkillName};
pub(crate) use stored::DOCUMENT_FORMATS;
pub use subagent::Subagent;
pub use template::{Part, Template, Variable};
pub use trust::Trust;
pub use url_template::UrlTemplate;

/// An Agent: a program, with its model and all that it gets.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Agent {
    /// The agent program. Without it, the Agent serves any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub program: String,
    /// The model that the program talks to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "OrText<Model>")]
    pub model: Option<Model>,
    /// The sandbox's environment variables. A value may hold `{{secret:NAME}}`, and no `${NAME}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Template>,
    /// More hosts for the sandbox to reach. The profile judges them like any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Listed<HostEntry>>,
    /// Git repositories that the agent itself may use, with the vault's credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<Listed<RepositoryEntry>>,
    /// Texts that the model gets beside the user's own instructions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OrText<Vec<PartEntry<String>>>")]
    pub instructions: Vec<Listed<PartEntry<String>>>,
    /// Agents that the model can hand a task to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<OrText<PartEntry<Subagent>>>")]
    pub subagents: Vec<Listed<PartEntry<Subagent>>>,
    /// Prompts that a user starts by their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<OrText<PartEntry<Command>>>")]
    pub commands: Vec<Listed<PartEntry<Command>>>,
    /// What runs at which event, in Claude Code's shape and with its meaning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "hook::schema")]
    pub hooks: Vec<Listed<Hook>>,
    /// MCP servers, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_servers: BTreeMap<ServerName, McpServer>,
    /// Skills.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<Listed<SkillEntry>>,
    /// Plugins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Listed<Package>>,
    /// Settings of one program, which validates them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub engine_options: Map<String, Value>,
    /// Names of the embedder's connectors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<Listed<ServerName>>,
    /// Entries of the deployment's catalog.
    #[serde(default, skip_serializing_if = "Selection::is_empty")]
    pub catalog: Selection,
    /// What becomes of a part that the program lacks.
    #[serde(default)]
    pub unsupported: Unsupported,
}

/// In the JSON Schema, a value that has a short form as one text.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "it only describes a document")]
enum OrText<T> {
    Text(String),
    Whole(T),
}

/// An element of a list, and where it stood before repeats and faults were left out. The place
/// plays no part in comparing or serializing.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Listed<T> {
    /// The element.
    pub value: T,
    /// Where the element stood in the document.
    #[serde(skip)]
    pub pointer: Pointer,
}

impl<T> Listed<T> {
    /// An element that stood at this place.
    pub fn new(value: T, pointer: &Pointer) -> Self {
        Self { value, pointer: pointer.clone() }
    }
}

impl<T: PartialEq> PartialEq for Listed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// A Skill as an Agent names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[non_exhaustive]
pub enum SkillEntry {
    /// One Skill, or a folder of them.
    Source(Source),
    /// One Skill, installed under another name.
    Renamed {
        /// Where it is.
        source: Source,
        /// The name to install it under.
        name: SkillName,
    },
    /// Some Skills of a folder, by their names.
    Filtered {
        /// Where they are.
        source: Source,
        /// The only ones to take. Without any: all.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        include: BTreeSet<SkillName>,
        /// Those to leave out.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        exclude: BTreeSet<SkillName>,
    },
    /// A Skill that is written out in the Agent.
    Inline(InlineSkill),
}

impl SkillEntry {
    /// Where the Skill is fetched from, unless it is inline.
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Source(source) | Self::Renamed { source, .. } | Self::Filtered { source, .. } => {
                Some(source)
            }
            Self::Inline(_) => None,
        }
    }

    /// The name that the Agent gives the Skill, if any.
    pub fn name(&self) -> Option<&SkillName> {
        match self {
            Self::Source(_) | Self::Filtered { .. } => None,
            Self::Renamed { name, .. } => Some(name),
            Self::Inline(skill) => Some(skill.name()),
        }
    }

    /// Entries with the same key are one, and count once.
    pub fn key(&self) -> (String, Option<SkillName>) {
        let content = match self {
            Self::Source(source) | Self::Renamed { source, .. } => source.key(),
            Self::Filtered { source, include, exclude } => {
                format!("{} {include:?} {exclude:?}", source.key())
            }
            Self::Inline(skill) => skill.text(),
        };
        (content, self.name().cloned())
    }
}

/// Entries of a catalog, by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// The catalog that they were selected from. Without it: the deployment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// Its MCP servers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<Listed<String>>,
    /// Its Skills.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<Listed<String>>,
}

impl Selection {
    /// Whether nothing is selected.
    pub fn is_empty(&self) -> bool {
        self.mcp_servers.is_empty() && self.skills.is_empty()
    }
}
