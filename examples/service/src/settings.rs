//! The service's settings, from environment variables. docs/service.md lists them.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use astrabox::catalog::{Catalog, Providers};
use astrabox::files::Digest;
use astrabox::net::HttpUrl;
use astrabox::{Cache, Context, Diagnostics, Document, RuntimeProfile, StaticVault};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::prefix::PrefixStore;
use url::Url;

use crate::tenants::{self, Tenants};

/// A shorter salt could be guessed.
const SHORTEST_SALT: usize = 16;

pub(crate) struct Settings {
    pub address: SocketAddr,
    /// Where browsers reach the service, if that is not its address.
    pub public_url: Option<String>,
    pub tenants: Tenants,
    /// The default tenant's token, if it had to be made up.
    pub new_token: Option<String>,
    pub data_directory: PathBuf,
    pub database_url: String,
    pub cache: Cache,
    pub catalog: Option<Arc<dyn Catalog>>,
    /// The profile and the gateway.
    pub context: Context,
}

impl Settings {
    pub(crate) fn from_environment() -> Result<Self, Box<dyn Error>> {
        let provider =
            std::env::var("ASTRABOX_EXTENSION_PROVIDER").unwrap_or_else(|_| "none".to_owned());
        let catalog = Providers::default().open(&provider, &variable)?;
        let mut context = Context::new(profile()?);
        if let Some(url) = http_url("ASTRABOX_GATEWAY")? {
            context = context.gateway(url);
        }
        let data_directory =
            PathBuf::from(variable("ASTRABOX_DATA").as_deref().unwrap_or("astrabox-data"));
        let (tenants, new_token) = tenants()?;
        Ok(Self {
            address: address()?,
            public_url: http_url("ASTRABOX_URL")?.map(|url| url.to_string()),
            tenants,
            new_token,
            database_url: database_url(&data_directory)?,
            cache: cache(&data_directory)?,
            data_directory,
            catalog,
            context,
        })
    }
}

fn address() -> Result<SocketAddr, &'static str> {
    let host = variable("ASTRABOX_HOST")
        .map_or(Ok(IpAddr::from(Ipv4Addr::LOCALHOST)), |host| host.parse());
    let port = variable("ASTRABOX_PORT").map_or(Ok(8080), |port| port.parse());
    Ok(SocketAddr::new(
        host.map_err(|_| "ASTRABOX_HOST is not an IP address")?,
        port.map_err(|_| "ASTRABOX_PORT is not a port")?,
    ))
}

/// With the token that was made up, if no tenant was given any.
fn tenants() -> Result<(Tenants, Option<String>), Box<dyn Error>> {
    let file = variable("ASTRABOX_TENANTS");
    let default_vault = variable("ASTRABOX_VAULT");
    // A tenant who is the only one is the administrator too.
    let administrators_vault =
        variable("ASTRABOX_ADMIN_VAULT").or(default_vault.clone().filter(|_| file.is_none()));
    let mut tenants = Tenants::new(vault(administrators_vault)?);
    if let Some(path) = &file {
        tenants.add_from_file(path.as_ref()).map_err(|error| format!("{path}: {error}"))?;
    }
    let token = variable("ASTRABOX_TOKEN");
    let new_token = if token.is_none() && file.is_none() { Some(random_text()?) } else { None };
    if let Some(token) = token.as_ref().or(new_token.as_ref()) {
        tenants.add(tenants::DEFAULT, token, vault(default_vault)?)?;
    }
    Ok((tenants, new_token))
}

fn vault(path: Option<String>) -> Result<StaticVault, Diagnostics> {
    path.map_or_else(|| Ok(StaticVault::default()), StaticVault::from_file)
}

fn database_url(data_directory: &Path) -> Result<String, Box<dyn Error>> {
    match std::env::var("ASTRABOX_DATABASE_URL") {
        // Replicas that each fell back on a file of their own would seem to work.
        Ok(url) if url.is_empty() => return Err("ASTRABOX_DATABASE_URL is empty".into()),
        Ok(url) => return Ok(url),
        Err(_) => {}
    }
    let file = Url::from_file_path(std::path::absolute(data_directory.join("agents.db"))?);
    Ok(format!("sqlite://{}?mode=rwc", file.map_err(|()| "ASTRABOX_DATA is no path")?.path()))
}

fn cache(data_directory: &Path) -> Result<Cache, Box<dyn Error>> {
    let cache = Cache::new(data_directory.join("cache"));
    let Some(url) = variable("ASTRABOX_SHARED_STORE") else { return Ok(cache) };
    let salt = variable("ASTRABOX_SALT").filter(|salt| salt.len() >= SHORTEST_SALT).ok_or_else(|| {
        format!("a shared store needs ASTRABOX_SALT, a secret of at least {SHORTEST_SALT} characters")
    })?;
    let url = Url::parse(&url).ok().filter(|url| url.scheme() == "s3");
    let url = url.ok_or("ASTRABOX_SHARED_STORE is not of the form s3://BUCKET/PREFIX")?;
    let mut bucket = AmazonS3Builder::from_env().with_url(url.as_str());
    let endpoint = bucket.get_config_value(&AmazonS3ConfigKey::Endpoint);
    if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
        bucket = bucket.with_allow_http(true);
    }
    let bucket = bucket.build()?;
    Ok(cache.with_shared_store(Arc::new(PrefixStore::new(bucket, url.path())), &salt.into()))
}

fn profile() -> Result<RuntimeProfile, Box<dyn Error>> {
    let Some(path) = variable("ASTRABOX_PROFILE") else { return Ok(RuntimeProfile::default()) };
    let document = Document::from_file(&path).map_err(|error| format!("{path}: {error}"))?;
    Ok(RuntimeProfile::parse(&document)?)
}

fn http_url(name: &str) -> Result<Option<HttpUrl>, String> {
    variable(name).map(|url| url.parse()).transpose().map_err(|why| format!("{name}: {why}"))
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// 64 hexadecimal digits that nobody can guess.
pub(crate) fn random_text() -> Result<String, String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(Digest::of(bytes).to_string())
}
