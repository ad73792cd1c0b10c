//! The MCP servers and Skills of a LiteLLM gateway, after the API of its release 1.115.

use std::collections::BTreeMap;
use std::time::Duration;

use astrabox_core::agent::{
    McpServer, Origin, OriginKind, Part, ServerName, SkillEntry, Template, Transport,
};
use astrabox_core::diagnostic::{BackendError, Diagnostic, Invalid, Pointer};
use astrabox_core::internal::none_if_mistyped;
use astrabox_core::limits;
use astrabox_core::net::{HostPattern, HttpUrl, Repository, RuntimeProfile, Source};
use astrabox_core::secret::{ExposeSecret, SecretName, SecretString};
use astrabox_egress::internal::{Client, encode_for_url, read_body};
use astrabox_egress::{Dialer, HttpError, Policy};
use async_trait::async_trait;
use futures_util::future::try_join;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::providers::misconfigured;
use super::{Catalog, Entries, Entry, SettingLookup};

const TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_BYTES: usize = 4 * limits::DOCUMENT_BYTES;
/// What a gateway that runs from its config file alone says, with the status 500.
const NO_DATABASE: &str = "DB not connected";

/// A LiteLLM gateway as a catalog.
///
/// A server's id is LiteLLM's `server_id`, and sandboxes reach it through LiteLLM. A Skill's id is
/// its name. Skills that were uploaded as archives have no git source, and aren't offered.
#[derive(Debug)]
pub struct LiteLlmCatalog {
    url: HttpUrl,
    key: SecretString,
    secret: Option<SecretName>,
    client: Client,
}

/// An element of the answer to `/v1/mcp/server`.
#[derive(Deserialize)]
struct ListedServer {
    server_id: String,
    #[serde(default, deserialize_with = "none_if_mistyped")]
    server_name: Option<String>,
    #[serde(default, deserialize_with = "none_if_mistyped")]
    alias: Option<String>,
    #[serde(default, deserialize_with = "none_if_mistyped")]
    description: Option<String>,
    approval_status: Option<String>,
}

/// The answer to `/claude-code/plugins`.
#[derive(Deserialize)]
struct PluginList {
    plugins: Vec<Value>,
}

/// A Skill, which LiteLLM lists as a plugin. One with `enabled: false` is not public, and is listed
/// only to a key that it is granted to.
#[derive(Deserialize)]
struct ListedSkill {
    name: String,
    #[serde(default, deserialize_with = "none_if_mistyped")]
    description: Option<String>,
    source: ListedSource,
}

#[derive(Deserialize)]
struct ListedSource {
    #[serde(flatten)]
    repository: ListedRepository,
    sha: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    path: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum ListedRepository {
    Github {
        repo: String,
    },
    #[serde(alias = "git-subdir")]
    Url {
        url: String,
    },
}

/// Why a list couldn't be had. It quotes nothing of the answer, which may repeat the key.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("the URL or the key can't be sent")]
    Unsendable,
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("{0}")]
    Status(StatusCode),
    #[error("it has no database")]
    NoDatabase,
    #[error("no answer")]
    TimedOut,
    #[error("the answer is no list")]
    Malformed,
}

#[derive(Debug, thiserror::Error)]
#[error("LiteLLM's /{path}: {source}")]
struct ListError {
    path: &'static str,
    source: RequestError,
}

impl LiteLlmCatalog {
    /// The gateway at a URL, listed with this key. The key goes nowhere else.
    pub fn new(url: HttpUrl, key: SecretString, dialer: Dialer) -> Self {
        let mut profile = RuntimeProfile::default();
        profile.networking.allowed_hosts.insert(HostPattern::Exact(url.endpoint().host.clone()));
        Self { url, key, secret: None, client: Client::new(dialer, Policy::new(&profile)) }
    }

    /// Has the servers send this secret of the vault as their LiteLLM key.
    pub fn with_secret(self, secret: SecretName) -> Self {
        Self { secret: Some(secret), ..self }
    }

    pub(super) fn from_settings(
        settings: SettingLookup<'_>,
        dialer: Dialer,
    ) -> Result<Self, Diagnostic> {
        let required = |name| {
            let help = "set it, or choose `builtin` or `none`";
            settings(name).ok_or_else(|| {
                misconfigured(format!("the provider `litellm` needs `{name}`"), help)
            })
        };
        let invalid = |why: Invalid| {
            misconfigured(format!("a setting of LiteLLM's: {}", why.message), why.help)
        };
        let url = required("LITELLM_URL")?.parse().map_err(invalid)?;
        let mut catalog = Self::new(url, required("LITELLM_API_KEY")?.into(), dialer);
        if let Some(name) = settings("LITELLM_SECRET") {
            catalog = catalog.with_secret(name.parse().map_err(invalid)?);
        }
        Ok(catalog)
    }

    async fn get<T: DeserializeOwned>(&self, path: &'static str) -> Result<T, ListError> {
        let answer = tokio::time::timeout(TIMEOUT, self.request(path)).await;
        answer.unwrap_or(Err(RequestError::TimedOut)).map_err(|source| ListError { path, source })
    }

    /// LiteLLM keeps Skills in its database, so without one it has none.
    async fn list_skills(&self) -> Result<Vec<Value>, ListError> {
        match self.get("claude-code/plugins").await {
            Ok(PluginList { plugins }) => Ok(plugins),
            Err(ListError { source: RequestError::NoDatabase, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    async fn request<T: DeserializeOwned>(&self, path: &str) -> Result<T, RequestError> {
        let url = self.url.append(path).map_err(|_| RequestError::Unsendable)?;
        let request = Request::get(url.as_str())
            .header(AUTHORIZATION, format!("Bearer {}", self.key.expose_secret()))
            .body(Default::default())
            .map_err(|_| RequestError::Unsendable)?;
        let response = self.client.send(request).await?;
        let status = response.status();
        let body = read_body(response.into_body(), ANSWER_BYTES).await;
        if status.is_success() {
            return serde_json::from_slice(&body?).map_err(|_| RequestError::Malformed);
        }
        if String::from_utf8_lossy(&body.unwrap_or_default()).contains(NO_DATABASE) {
            return Err(RequestError::NoDatabase);
        }
        Err(RequestError::Status(status))
    }

    /// A listed server as sandboxes reach it. `None` if it isn't approved, or has no usable name.
    fn server_entry(&self, listed: ListedServer) -> Option<(String, Entry<McpServer>)> {
        let status = listed.approval_status.as_deref();
        if matches!(status, Some("pending_review" | "rejected" | "draft")) {
            return None;
        }
        let names = [listed.alias.as_ref(), listed.server_name.as_ref(), Some(&listed.server_id)];
        let route = names.into_iter().flatten().find(|name| !name.is_empty())?;
        let url = self.url.append(&format!("{}/mcp", encode_for_url(route))).ok()?;

        let origin = Origin::new(OriginKind::Catalog, Pointer::ROOT);
        let mut server = McpServer::http(ServerName::nearest(route)?, origin, url.clone());
        server.platform.provider = Some("litellm".to_owned());
        server.platform.credential_target_url = Some(url);
        if let (Transport::Http(remote), Some(secret)) = (&mut server.transport, &self.secret) {
            let key = [Part::Text("Bearer ".to_owned()), Part::Secret(secret.clone())];
            remote.headers.insert("x-litellm-api-key".to_owned(), Template::from_iter(key));
        }
        Some((listed.server_id, Entry { note: listed.description, ..Entry::new(server) }))
    }
}

/// `None` if the Skill isn't in a remote git repository.
fn skill_entry(listed: ListedSkill) -> Option<(String, Entry<SkillEntry>)> {
    let ListedSource { repository, sha, reference, path } = listed.source;
    let repository = match repository {
        ListedRepository::Github { repo } => format!("https://github.com/{repo}"),
        ListedRepository::Url { url } => url,
    };
    let Ok(repository @ Repository::Remote(_)) = repository.parse() else { return None };
    let revision = sha.or(reference).as_deref().unwrap_or("HEAD").parse().ok()?;
    let source = Source::new(repository, revision, path.unwrap_or_default().parse().ok()?);
    Some((
        listed.name,
        Entry { note: listed.description, ..Entry::new(SkillEntry::Source(source)) },
    ))
}

/// The entries of a list. An element of another shape is left out, and costs only itself.
fn entries_of<L: DeserializeOwned, T>(
    list: Vec<Value>,
    to_entry: impl Fn(L) -> Option<(String, Entry<T>)>,
) -> BTreeMap<String, Entry<T>> {
    let listed = list.into_iter().filter_map(|element| serde_json::from_value(element).ok());
    listed.filter_map(to_entry).collect()
}

impl RequestError {
    fn is_retryable(&self) -> bool {
        match self {
            Self::Http(error) => error.is_retryable(),
            Self::Status(status) => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
            Self::TimedOut => true,
            Self::Unsendable | Self::NoDatabase | Self::Malformed => false,
        }
    }
}

impl From<ListError> for BackendError {
    fn from(error: ListError) -> Self {
        if error.source.is_retryable() { Self::transient(error) } else { Self::permanent(error) }
    }
}

#[async_trait]
impl Catalog for LiteLlmCatalog {
    fn name(&self) -> &str {
        "litellm"
    }

    async fn entries(&self, _workspace: &str) -> Result<Entries, BackendError> {
        let (servers, plugins) = try_join(self.get("v1/mcp/server"), self.list_skills()).await?;
        Ok(Entries {
            mcp_servers: entries_of(servers, |listed| self.server_entry(listed)),
            skills: entries_of(plugins, skill_entry),
        })
    }

    fn management_links(&self) -> Vec<(String, HttpUrl)> {
        let pages = [
            ("Manage MCP servers in LiteLLM", "ui/mcp-servers"),
            ("Manage Skills in LiteLLM", "ui/skills"),
        ];
        pages
            .into_iter()
            .filter_map(|(label, path)| Some((label.to_owned(), self.url.append(path).ok()?)))
            .collect()
    }
}
