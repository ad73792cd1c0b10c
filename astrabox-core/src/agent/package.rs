//! Plugins in a repository, as an Agent names them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::read::{distinct, source};
use super::{Listed, PluginFormat, PluginName, Template};
use crate::diagnostic::Invalid;
use crate::document::reader::{At, Fields, Reader};
use crate::files::RelPath;
use crate::limits;
use crate::net::{ArchiveDigest, CommitId, RefName, Repository, Revision, Source};
use crate::text::is_word;

/// Plugins in a repository.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Package {
    /// Which manifest and marketplace to read, where there are several. Without it: the program's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<PackageKind>,
    /// The repository, or the archive.
    pub url: Repository,
    /// The commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha: Option<CommitId>,
    /// A branch, or if there is none of this name a tag, in place of `sha`. With neither: the
    /// default branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<RefName>,
    /// A tag, or if there is none of this name a branch, as `@NAME` after a URL.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<RefName>,
    /// An archive's digest, in place of `sha`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<ArchiveDigest>,
    /// Plugins by their names in the repository's marketplace, wherever they live.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub plugins: Vec<Listed<String>>,
    /// The plugins' directories. With `plugins`, the marketplace's. With neither, the repository is
    /// one plugin, or a marketplace whose local plugins are all taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<RelPath>,
    /// Values for the plugins' options, by plugin and then by option.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config: BTreeMap<PluginName, BTreeMap<String, Template>>,
}

impl Package {
    /// The directory at `path`, at the package's revision.
    pub fn source(&self, path: RelPath) -> Source {
        let revision = match (&self.sha, &self.digest, &self.branch, &self.reference) {
            (Some(id), ..) => Revision::Commit(id.clone()),
            (_, Some(digest), ..) => Revision::Digest(digest.clone()),
            (.., Some(name), _) => Revision::Branch(name.clone()),
            (.., Some(name)) => Revision::Named(name.clone()),
            (None, None, None, None) => Revision::Default,
        };
        Source { repository: self.url.clone(), revision, path }
    }

    /// The package of all that is at a source. A browser's address doesn't say where its branch
    /// ends, so that is taken to have no slash.
    fn at(Source { repository, revision, mut path }: Source) -> Result<Self, Invalid> {
        let mut package = Self {
            kind: None,
            url: repository,
            sha: None,
            branch: None,
            reference: None,
            digest: None,
            plugins: Vec::new(),
            paths: Vec::new(),
            config: BTreeMap::new(),
        };
        match revision {
            Revision::Default => {}
            Revision::Commit(id) => package.sha = Some(id),
            Revision::Digest(digest) => package.digest = Some(digest),
            Revision::Named(name) => package.reference = Some(name),
            Revision::Branch(name) => package.branch = Some(name),
            Revision::Browsed(rest) => {
                let rest = rest.as_str();
                let slashes = if rest.starts_with("refs/") { 2 } else { 0 };
                let end = rest.match_indices('/').nth(slashes).map_or(rest.len(), |(end, _)| end);
                package.branch = Some(rest[..end].parse()?);
                path = rest[end..].parse()?;
            }
        }
        package.paths.extend((!path.is_root()).then_some(path));
        Ok(package)
    }

    /// Reads the object, or its `url` alone.
    pub(super) fn read(reader: &mut Reader, at: &At<'_>) -> Option<Self> {
        if !at.is_object() {
            return Self::read_url(reader, at);
        }
        let mut fields = reader.fields(at)?;
        let package = reader.unless_faulty(|reader| Self::read_fields(reader, &mut fields));
        fields.deny_unknown(reader);
        package
    }

    /// A saved Agent has only the repository there, whose path may hold an `@`.
    fn read_url(reader: &mut Reader, at: &At<'_>) -> Option<Self> {
        let source = if reader.is_stored() {
            Source::new(source(reader, at)?, Revision::Default, RelPath::ROOT)
        } else {
            source(reader, at)?
        };
        reader.check(&at.pointer, Self::at(source))
    }

    fn read_fields(reader: &mut Reader, fields: &mut Fields<'_>) -> Option<Self> {
        let kinds =
            [PackageKind::ClaudePlugin, PackageKind::CodexPlugin].map(|kind| (kind.as_str(), kind));
        let kind = fields.take("kind").and_then(|at| reader.choice(&at, &kinds));
        let in_url = fields.require(reader, "url").and_then(|at| Self::read_url(reader, &at));
        let revisions = ["sha", "digest", "branch", "ref"].map(|key| fields.take(key));
        let has_revision = in_url
            .as_ref()
            .is_some_and(|url| url.source(RelPath::ROOT).revision != Revision::Default);
        if let Some(second) = revisions.iter().flatten().nth(usize::from(!has_revision)) {
            let help = "keep `sha` to pin the commit, or `branch` to follow it";
            reader.invalid(&second.pointer, "the package's revision is given twice", help);
        }
        let [sha, digest, branch, reference] = revisions;
        let sha = sha.and_then(|at| reader.parse(&at));
        let digest = digest.and_then(|at| reader.parse(&at));
        let branch = branch.and_then(|at| reader.parse(&at));
        let reference = reference.and_then(|at| reader.parse(&at));
        let plugins = read_names(reader, fields.take("plugins"));
        let listed = distinct(reader, fields.take("paths"), Reader::parse, RelPath::clone);
        let config = reader.each_entry(fields.take("config"), |reader, name, at| {
            Some((reader.check(&at.pointer, name.parse())?, read_options(reader, at)))
        });

        let in_url = in_url?;
        let base = in_url.paths.first().cloned().unwrap_or_default();
        let mut paths = Vec::from_iter(listed.iter().map(|path| base.join(&path.value)));
        if paths.is_empty() {
            paths = in_url.paths;
        }
        if !plugins.is_empty() && paths.len() > 1 {
            let message = "with `plugins`, a path is the marketplace's directory, and there is one";
            reader.invalid(&fields.pointer.join("paths"), message, "remove `paths`");
        }
        Some(Self {
            kind,
            url: in_url.url,
            sha: sha.or(in_url.sha),
            digest: digest.or(in_url.digest),
            branch: branch.or(in_url.branch),
            reference: reference.or(in_url.reference),
            plugins,
            paths,
            config,
        })
    }
}

/// An empty list could mean none or all.
fn read_names(reader: &mut Reader, list: Option<At<'_>>) -> Vec<Listed<String>> {
    if let Some(list) = list.as_ref().filter(|list| list.is_list() && list.count() == 0) {
        reader.invalid(&list.pointer, "the list is empty", "name a plugin, or leave `plugins` out");
    }
    let name = |reader: &mut Reader, at: &At<'_>| {
        let name = reader.text(at)?;
        if !is_word(name, "-_.", 128) {
            let help = "write its `name` in the marketplace, without any `@MARKETPLACE`";
            reader.invalid(&at.pointer, "this is not the name of a plugin", help);
        }
        Some(name.to_owned())
    };
    distinct(reader, list, name, Clone::clone)
}

/// One plugin's options. A plugin never names a secret, so one goes through a variable.
fn read_options(reader: &mut Reader, at: &At<'_>) -> BTreeMap<String, Template> {
    let options = reader.within(Some(at.clone()), limits::SERVER_VALUES);
    reader.each_entry(options, |reader, key, at| {
        let text = reader.template_text(at)?;
        let value: Template = reader.check(&at.pointer, text.parse())?;
        if value.secrets().next().is_some() {
            let help = "put the secret in the Agent's `env`, and write `${NAME}` here";
            reader.invalid(&at.pointer, "a plugin's option takes no secret", help);
        }
        Some((key.to_owned(), value))
    })
}

/// Whose manifests and marketplace a package is read by, where it has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PackageKind {
    /// Claude Code's.
    ClaudePlugin,
    /// Codex's.
    CodexPlugin,
}

impl PackageKind {
    /// The kind as a document spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ClaudePlugin => "claude-plugin",
            Self::CodexPlugin => "codex-plugin",
        }
    }

    /// The format that it prefers.
    pub fn format(self) -> PluginFormat {
        match self {
            Self::ClaudePlugin => PluginFormat::Claude,
            Self::CodexPlugin => PluginFormat::Codex,
        }
    }
}

impl fmt::Display for PackageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
