//! `astrabox mcp login` and `logout`: through the browser, or with a token.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use astrabox::agent::{Origin, OriginKind};
use astrabox::diagnostic::Pointer;
use astrabox::egress::{HttpError, Policy};
use astrabox::mcp::oauth::{Connection, OAuth, OAuthError, Revocation, SignIn};
use astrabox::mcp::scopes::{Scope, ScopedServer};
use astrabox::net::HttpUrl;
use astrabox::secret::SecretString;
use astrabox::{Agent, Code, Diagnostic, Diagnostics, McpServer};

use super::callback::CallbackServer;
use super::options::{LoginOptions, RemoteServer};
use super::session::Session;
use crate::error::{error, invalid_request, system_error};
use crate::files::read_document;
use crate::output::Output;
use crate::setup::Setup;
use crate::user::{PERSON, person_at_gateway};

/// How long the command waits for the user to finish in the browser.
const BROWSER_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A server to sign in to or out of.
struct Target {
    server: McpServer,
    policy: Policy,
    /// The environment variable that the server's configuration names for its token.
    token_variable: Option<String>,
}

impl Target {
    async fn find(
        session: &Session<'_>,
        wanted: &RemoteServer,
        output: &mut Output,
    ) -> Result<Self, Diagnostics> {
        let candidates = match &wanted.agent {
            Some(path) => Self::all_of_agent(session, path, wanted, output).await?,
            None => Self::all_usable(session, output).await?,
        };
        let names: Vec<String> =
            candidates.iter().map(|target| format!("`{}`", target.server.name)).collect();
        let found =
            candidates.into_iter().find(|target| target.server.name.as_str() == wanted.name);
        match found {
            Some(target) => Ok(target),
            None if wanted.agent.is_some() && !names.is_empty() => {
                let message = format!("the Agent has no remote server `{}`", wanted.name);
                Err(error(Code::NotFound, message, format!("it has {}", names.join(", "))).into())
            }
            None => Err(no_such_server(&wanted.name).into()),
        }
    }

    /// Its plugins are fetched only if the server may be one of theirs.
    async fn all_of_agent(
        session: &Session<'_>,
        path: &Path,
        wanted: &RemoteServer,
        output: &mut Output,
    ) -> Result<Vec<Self>, Diagnostics> {
        let (agent, _warnings) = Agent::read(&read_document(path)?, None)?;
        let is_own = agent.mcp_servers.keys().any(|name| name.as_str() == wanted.name);
        let servers: Vec<McpServer> = if is_own || agent.packages.is_empty() {
            agent.mcp_servers.into_values().collect()
        } else {
            let options = wanted.fetch_options(path, &session.options.network);
            let checked = Setup::new(&options.agent, output)?.for_gateway(&options, output).await?;
            checked.gateway_servers().to_vec()
        };
        Ok(servers.into_iter().map(|server| Self::new(session, server)).collect())
    }

    async fn all_usable(
        session: &Session<'_>,
        output: &mut Output,
    ) -> Result<Vec<Self>, Diagnostics> {
        let usable = session.usable_servers(output).await?;
        let targets = usable.into_iter().map(|usable| Self {
            server: usable.entry.server,
            policy: usable.entry.policy,
            token_variable: usable.token_variable,
        });
        Ok(targets.collect())
    }

    /// A server that may be in no file any more. Tokens are stored by URL, so its name is
    /// arbitrary.
    #[expect(clippy::expect_used, reason = "the literal is a valid name")]
    fn at_url(session: &Session<'_>, url: HttpUrl) -> Self {
        let name = "url".parse().expect("a valid name");
        Self::new(session, McpServer::http(name, Origin::new(OriginKind::Own, Pointer::ROOT), url))
    }

    fn new(session: &Session<'_>, server: McpServer) -> Self {
        Self { server, policy: Policy::new(&session.network.profile), token_variable: None }
    }

    /// Neither an Agent nor a plugin may relax a check. The user's own entry for the same URL may.
    async fn take_users_settings(&mut self, session: &Session<'_>) {
        let url = |server: &McpServer| server.transport.remote().map(|remote| remote.url.clone());
        for ScopedServer { server, scope, .. } in session.load_silently().await.servers {
            if scope == Scope::User
                && server.platform.oauth.is_some()
                && url(&server) == url(&self.server)
            {
                let theirs =
                    std::mem::replace(&mut self.server.platform.oauth, server.platform.oauth);
                if let (Some(own), Some(theirs)) = (&mut self.server.platform.oauth, theirs) {
                    own.client_id = own.client_id.take().or(theirs.client_id);
                    if own.scopes.is_empty() {
                        own.scopes = theirs.scopes;
                    }
                }
            }
        }
    }

    fn person(&self) -> String {
        person_at_gateway(&self.server).unwrap_or_else(|| PERSON.to_owned())
    }

    fn connection(&self, oauth: &OAuth) -> Result<Connection, Diagnostic> {
        let connection = oauth.connection(&self.person(), &self.server, &self.policy);
        connection.ok_or_else(|| no_such_server(self.server.name.as_str()))
    }
}

pub(super) async fn login(
    session: &Session<'_>,
    server: &RemoteServer,
    options: &LoginOptions,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let name = &server.name;
    let mut target = Target::find(session, server, output).await?;
    if server.agent.is_some() && person_at_gateway(&target.server).is_none() {
        let message = format!(
            "the gateway sends a sign-in only to a server with `oauth`, and `{name}` has none"
        );
        return Err(invalid_request(message, "add `\"oauth\": {}` to it").into());
    }
    if server.agent.is_some() {
        target.take_users_settings(session).await;
    }
    let connection = target.connection(&session.oauth)?;
    match options.token_env.as_ref().or(target.token_variable.as_ref()) {
        Some(variable) => {
            let token = secret_from_environment(variable)?;
            connection.save_token(&token).await.map_err(sign_in_failed)?;
        }
        None => {
            sign_in_with_browser(&session.oauth, &target.person(), &connection, options).await?
        }
    }
    output.line(format!("Signed in to `{name}`"));
    Ok(())
}

async fn sign_in_with_browser(
    oauth: &OAuth,
    person: &str,
    connection: &Connection,
    options: &LoginOptions,
) -> Result<(), Diagnostic> {
    let cannot_listen = |error| system_error("listen for the redirect", error);
    let callback = match &options.redirect_uri {
        Some(redirect) => CallbackServer::at(redirect.clone()).await,
        None => CallbackServer::on_port(options.port).await,
    };
    let callback = callback.map_err(cannot_listen)?;

    let mut sign_in = SignIn::new(callback.redirect_uri());
    sign_in.scopes.clone_from(&options.scope);
    sign_in.client_metadata_url.clone_from(&options.client_metadata_url);
    if let Some(variable) = &options.client_secret_env {
        sign_in.client_secret = Some(secret_from_environment(variable)?);
    }
    let page = connection.begin(&sign_in).await.map_err(sign_in_failed)?;
    eprintln!("Sign in at {page}");
    if !options.no_browser {
        open_browser(&page);
    }

    let outcome =
        match tokio::time::timeout(BROWSER_TIMEOUT, callback.finish(oauth, person, &page)).await {
            Ok(served) => served.map_err(cannot_listen)?,
            Err(_) => Err(OAuthError::Provider("nobody signed in within 15 minutes".to_owned())),
        };
    outcome.map_err(sign_in_failed)
}

fn open_browser(page: &HttpUrl) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let browser = std::env::var_os("BROWSER").unwrap_or_else(|| usual.into());
    // If there is no browser, the user opens the page that was printed.
    let _ = Command::new(browser)
        .arg(page.as_str())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

pub(super) async fn logout(
    session: &Session<'_>,
    server: &RemoteServer,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let target = match server.name.parse() {
        Ok(url) => Target::at_url(session, url),
        Err(_) => Target::find(session, server, output).await?,
    };
    let connection = target.connection(&session.oauth)?;
    let revocation = connection.sign_out().await.map_err(sign_in_failed)?;
    match &revocation {
        Revocation::NotSignedIn => output.line("You weren't signed in."),
        Revocation::Revoked => output.line("Signed out. The provider has revoked the tokens."),
        Revocation::Unsupported => output.line(
            "Signed out. The provider offers no revocation, so the token stays valid there until \
             it expires.",
        ),
        Revocation::Failed(why) => {
            output.line(format!("Signed out, but the token may stay valid until it expires: {why}"))
        }
        _ => output.line("Signed out."),
    }
    output.field("revocation", revocation);
    Ok(())
}

fn secret_from_environment(variable: &str) -> Result<SecretString, Diagnostic> {
    match std::env::var(variable) {
        Ok(value) if !value.trim().is_empty() => Ok(value.trim().into()),
        // The name isn't repeated, in case a token was given in its place.
        _ => Err(invalid_request(
            "the named variable is not set",
            "export it first, and give its name, not its value",
        )),
    }
}

fn no_such_server(name: &str) -> Diagnostic {
    let message = format!("there is no remote server `{name}` that may be used");
    error(Code::NotFound, message, "see `astrabox mcp list`, or give `--agent FILE`")
}

fn sign_in_failed(cause: OAuthError) -> Diagnostic {
    let help = match cause {
        OAuthError::Http(HttpError::Refused(refusal)) => return refusal.at(&Pointer::ROOT),
        OAuthError::Store(_) => "fix ~/.astrabox/tokens.json, or move it aside and sign in again",
        OAuthError::Provider(ref why) if why.contains("`oauth.relax.") => {
            "set that in the entry for the server's URL in ~/.astrabox/mcp.json, and sign in again"
        }
        OAuthError::Provider(ref why)
            if why.contains("secret") || why.contains("invalid_client") =>
        {
            "check `oauth.client_id`, and give its secret with `--client-secret-env`"
        }
        _ => "sign in again, or use `--token-env`",
    };
    error(Code::SignInFailed, cause.to_string(), help).with_source(cause)
}
