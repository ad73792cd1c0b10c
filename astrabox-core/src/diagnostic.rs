//! Problems, each with a stable code, a status, a place and a way to mend it.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::text::{Printable, clip};
use crate::{detect, limits};

/// Every problem that was found, in the order of the stages that found them.
///
/// Past [`limits::DIAGNOSTICS`] errors, one more says that the rest are left out. The same holds
/// for warnings, which therefore never crowd out an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
    #[serde(skip)]
    errors: usize,
}

impl Diagnostics {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one problem.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        let is_error = diagnostic.is_error();
        let alike = if is_error { self.errors } else { self.list.len() - self.errors };
        match alike.cmp(&limits::DIAGNOSTICS) {
            Ordering::Less => self.list.push(diagnostic),
            Ordering::Equal => self.list.push(Diagnostic::too_many(diagnostic.severity)),
            Ordering::Greater => return,
        }
        self.errors += usize::from(is_error);
    }

    /// Keeps the value, or records the problem.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|problems| self.extend(problems.into())).ok()
    }

    /// Whether anything here is more than a warning.
    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// The HTTP status to answer with: the lowest among the errors, since a request that is wrong
    /// won't get better by a retry. 200 if there are none.
    pub fn status(&self) -> u16 {
        self.iter().filter(|each| each.is_error()).map(|each| each.status).min().unwrap_or(200)
    }

    /// The value with the warnings, or everything if there is an error.
    pub fn finish<T>(self, value: T) -> Result<(T, Self), Self> {
        if self.has_errors() { Err(self) } else { Ok((value, self)) }
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.list
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::from_iter([diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, more: I) {
        for diagnostic in more {
            self.push(diagnostic);
        }
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(all: I) -> Self {
        let mut diagnostics = Self::new();
        diagnostics.extend(all);
        diagnostics
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.list.into_iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.iter().map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// One problem. Its text never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostic(Box<Details>);

/// The fields of a [`Diagnostic`], which is boxed to keep every `Result` small.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Details {
    /// Whether it stops the work.
    pub severity: Severity,
    /// The kind of problem.
    pub code: Code,
    /// The HTTP status of the code; 200 for a warning.
    pub status: u16,
    /// Where in the document. Empty for the document as a whole.
    pub path: Pointer,
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub help: String,
    /// For a failure outside the document: whether the same request may work later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
    /// The place in a text, where one is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

impl Diagnostic {
    /// An error. Its texts may quote other people's, so they are cut to a readable length, and any
    /// well-known token in them is starred out.
    pub fn error(
        code: Code,
        path: &Pointer,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        const LONGEST_TEXT: usize = 4096;
        let shown = |text: String| detect::redact_tokens(clip(&text, LONGEST_TEXT).into_owned());
        Self(Box::new(Details {
            severity: Severity::Error,
            code,
            status: code.status(),
            path: Pointer(shown(path.0.clone())),
            message: shown(message.into()),
            help: shown(help.into()),
            retryable: None,
            location: None,
        }))
    }

    /// A warning.
    pub fn warning(
        code: Code,
        path: &Pointer,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self::error(code, path, message, help).into_warning()
    }

    fn too_many(severity: Severity) -> Self {
        let message = format!(
            "there are more than {} {severity}s; the rest are left out",
            limits::DIAGNOSTICS
        );
        let summary =
            Self::error(Code::LimitExceeded, &Pointer::ROOT, message, "start with those above");
        if severity == Severity::Error { summary } else { summary.into_warning() }
    }

    /// The same problem, where it doesn't stop the work.
    pub fn into_warning(mut self) -> Self {
        (self.0.severity, self.0.status) = (Severity::Warning, 200);
        self
    }

    /// Says whether a retry may help.
    pub fn with_retry(mut self, retryable: bool) -> Self {
        self.0.retryable = Some(retryable);
        self
    }

    /// Gives the place in a text.
    pub(crate) fn with_location(mut self, location: Location) -> Self {
        self.0.location = Some(location);
        self
    }

    /// Whether this is more than a warning.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl std::ops::Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.severity, self.code)?;
        if !self.path.is_root() {
            write!(f, " {}", Printable(self.path.as_str()))?;
        }
        write!(f, ": {} (help: {})", Printable(&self.message), Printable(&self.help))
    }
}

impl std::error::Error for Diagnostic {}

/// What is wrong with a value and how to mend it, before it has a code and a place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {help}")]
pub struct Invalid {
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub help: String,
}

impl Invalid {
    /// A problem and its remedy.
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    /// The error for this problem at a place.
    pub fn at(self, code: Code, path: &Pointer) -> Diagnostic {
        Diagnostic::error(code, path, self.message, self.help)
    }
}

/// Whether a problem stops the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The work is refused.
    Error,
    /// The work goes on.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Error { "error" } else { "warning" })
    }
}

/// A place in a text. Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    /// The file, if the text came from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line.
    pub line: usize,
    /// The column.
    pub column: usize,
    /// The same place in bytes from the start of the text.
    #[serde(skip)]
    pub(crate) offset: usize,
}

/// A JSON pointer (RFC 6901) into a document. The default is the whole document.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Pointer(String);

impl Pointer {
    /// The whole document.
    pub const ROOT: Self = Self(String::new());

    /// The pointer to a key or an index below this one. A key that is longer than any valid name
    /// is cut short, since every pointer below it would repeat it.
    pub fn join(&self, step: impl fmt::Display) -> Self {
        const LONGEST_STEP: usize = 256;
        let step = step.to_string();
        let mut step = clip(&step, LONGEST_STEP);
        // A whole `NAME=value` or `Name: value` may have been typed as a key.
        if step.contains('=') || step.contains(": ") {
            step = detect::redact(&step).into();
        }
        let step = step.replace('~', "~0").replace('/', "~1");
        Self(format!("{}/{step}", self.0))
    }

    /// The pointer as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is the whole document.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = String> {
        self.0.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])+ $variant:ident $text:literal $status:literal,)+) => {
        /// The stable name of a kind of problem.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code { $($(#[$doc])+ $variant,)+ }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The code as it is written in JSON, such as `INVALID_REQUEST`.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }

            /// The HTTP status of an error with this code; 200 if it is only ever a warning.
            pub fn status(self) -> u16 {
                match self { $(Self::$variant => $status),+ }
            }
        }
    };
}

codes! {
    /// The document's syntax, shape or a value.
    InvalidRequest "INVALID_REQUEST" 400,
    /// A source that can't be used.
    SkillSourceUnsupported "SKILL_SOURCE_UNSUPPORTED" 400,
    /// What was fetched is no Skill, or is unsafe.
    SkillInvalid "SKILL_INVALID" 400,
    /// What was fetched is no plugin, or is unsafe.
    PackageInvalid "PACKAGE_INVALID" 400,
    /// A host that is neither public nor listed.
    AgentEgressHostRefused "AGENT_EGRESS_HOST_REFUSED" 403,
    /// A field that only an administrator's server may set.
    AgentMcpFieldReserved "AGENT_MCP_FIELD_RESERVED" 403,
    /// A secret that doesn't exist, or that the caller may not manage.
    SecretRefused "SECRET_REFUSED" 403,
    /// A secret on a server whose host its rule doesn't list.
    SecretHostRefused "SECRET_HOST_REFUSED" 403,
    /// No such saved Agent, catalog entry or server.
    NotFound "NOT_FOUND" 404,
    /// A remote server, where the profile allows none and doesn't list its host.
    AgentMcpNetworkAccessDisabled "AGENT_MCP_NETWORK_ACCESS_DISABLED" 409,
    /// The program wouldn't honour it.
    EngineCapabilityUnavailable "ENGINE_CAPABILITY_UNAVAILABLE" 409,
    /// Two servers that the program can't tell apart.
    AgentMcpNameConflict "AGENT_MCP_NAME_CONFLICT" 409,
    /// Two sources give one Skill name.
    SkillNameConflict "SKILL_NAME_CONFLICT" 409,
    /// Two sources give one plugin name.
    PackageNameConflict "PACKAGE_NAME_CONFLICT" 409,
    /// Two credentials match one repository.
    CredentialConflict "CREDENTIAL_CONFLICT" 409,
    /// Something needs a package registry that the profile doesn't name.
    RegistryNotConfigured "REGISTRY_NOT_CONFIGURED" 409,
    /// An export's format can't say what the policy means.
    EgressExportUnsupported "EGRESS_EXPORT_UNSUPPORTED" 409,
    /// The Agent selects from a catalog, and there is none.
    ExtensionCatalogDisabled "EXTENSION_CATALOG_DISABLED" 409,
    /// A selected entry is no longer in the catalog.
    ExtensionEntryMissing "EXTENSION_ENTRY_MISSING" 409,
    /// A running sandbox uses the catalog entry.
    ExtensionEntryInUse "EXTENSION_ENTRY_IN_USE" 409,
    /// Someone else saved the Agent first.
    AgentVersionConflict "AGENT_VERSION_CONFLICT" 409,
    /// A file that must be edited can't be read or understood. Nothing was written.
    HomeFileUnreadable "HOME_FILE_UNREADABLE" 409,
    /// Past a documented limit of size, count or depth.
    LimitExceeded "LIMIT_EXCEEDED" 413,
    /// The home can't be written. Every file in it is whole.
    HomeUnwritable "HOME_UNWRITABLE" 500,
    /// A sign-in to an MCP server failed, or is needed.
    SignInFailed "SIGN_IN_FAILED" 502,
    /// A tool gave no result, or an error.
    ToolCallFailed "TOOL_CALL_FAILED" 502,
    /// Someone else holds the home, or keeps changing it.
    HomeBusy "HOME_BUSY" 503,
    /// A fetch failed.
    SourceUnavailable "SOURCE_UNAVAILABLE" 503,
    /// A catalog failed.
    ExtensionProviderUnavailable "EXTENSION_PROVIDER_UNAVAILABLE" 503,
    /// The vault failed.
    VaultUnavailable "VAULT_UNAVAILABLE" 503,
    /// The Agent store or a pool's sandbox failed.
    BackendUnavailable "BACKEND_UNAVAILABLE" 503,
    /// The user has an entry of that name. It stays.
    HomeEntryConflict "HOME_ENTRY_CONFLICT" 200,
    /// The program won't read a file of the home as the user has written it.
    HomeFileIgnored "HOME_FILE_IGNORED" 200,
    /// A setting of the user's keeps the program from loading an extension, or would lift its filter.
    HomeSettingConflict "HOME_SETTING_CONFLICT" 200,
    /// Fetched content was changed so that the program loads it.
    ContentRepaired "CONTENT_REPAIRED" 200,
    /// A part of fetched content that the program can't use.
    ContentUnusable "CONTENT_UNUSABLE" 200,
    /// A project's server waits for the user's approval.
    ServerNotApproved "SERVER_NOT_APPROVED" 200,
    /// A server's name leaves little room for its tools' names.
    ToolNameOverflow "TOOL_NAME_OVERFLOW" 200,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
