//! `astrabox mcp`: the servers in the user's and the project's mcp.json.

use std::path::PathBuf;

use astrabox::egress::{Dialer, Policy};
use astrabox::mcp::broker::{Broker, BrokerServer, CallError, Health, Naming, Settings};
use astrabox::mcp::oauth::{Connection, OAuth};
use astrabox::mcp::scopes::{BrokerOptions, Configured, Recipe, Scope, ScopedServer, Scopes};
use astrabox::mcp::{Credential, HostConfig};
use astrabox::{
    Agent, Code, Diagnostic, Diagnostics, Document, Pointer, RuntimeProfile, ServerName, Transport,
};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::agent::{network, read};
use crate::arguments::NetworkOptions;
use crate::login::{self, DIRECTORY, PERSON};
use crate::output::Output;
use crate::{failed, invalid};

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    /// Work on the project's file, ./.astrabox/mcp.json, and not on ~/.astrabox/mcp.json
    #[arg(long, global = true)]
    project: bool,
    /// Use this mcp.json in place of both
    #[arg(long, global = true, value_name = "FILE", env = "ASTRABOX_MCP_CONFIG")]
    config: Option<PathBuf>,
    /// For login, logout, tools and call: use the servers of this ABox configuration instead
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "config")]
    abox: Option<PathBuf>,
    /// Trust all of the project's servers without approval
    #[arg(long, global = true, env = "ASTRABOX_MCP_ALLOW_PROJECT", value_parser = clap::builder::FalseyValueParser::new())]
    trust_project: bool,
    /// Show what servers write to their standard error
    #[arg(long, global = true)]
    verbose: bool,
    #[command(flatten)]
    network: NetworkOptions,
}

#[derive(Subcommand)]
enum Action {
    /// Add a server
    Add {
        name: ServerName,
        #[command(flatten)]
        recipe: RecipeOptions,
    },
    /// List the servers, and which wait for approval; starts none
    List,
    /// Remove a server
    Remove { name: String },
    /// Switch a server, or one of its tools, on
    Enable { name: String, tool: Option<String> },
    /// Switch a server, or one of its tools, off
    Disable { name: String, tool: Option<String> },
    /// Let one of the project's servers start, until it changes
    Approve { name: String },
    /// Connect, and list the tools
    Tools {
        /// List only the budget of tools for this request
        #[arg(long, value_name = "TEXT")]
        query: Option<String>,
    },
    /// Call a tool
    Call {
        #[arg(value_name = "SERVER__TOOL")]
        tool: String,
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Sign in to a remote server
    Login {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        how: login::Options,
    },
    /// Sign out, and have the provider revoke the tokens
    Logout(Target),
}

#[derive(Args)]
struct Target {
    name: String,
    /// Take the server from this Agent, for `astrabox gateway`
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("recipe").required(true).multiple(true))]
struct RecipeOptions {
    /// Run this package of PyPI with uvx
    #[arg(long, value_name = "PACKAGE", group = "recipe", group = "kind")]
    uvx: Option<String>,
    /// Run this Python script
    #[arg(long, value_name = "SCRIPT", group = "recipe", group = "kind")]
    python: Option<PathBuf>,
    /// Run this package of npm with npx
    #[arg(long, value_name = "PACKAGE", group = "recipe", group = "kind")]
    npx: Option<String>,
    /// Connect to this Streamable HTTP server
    #[arg(long, value_name = "URL", group = "recipe", group = "kind", conflicts_with = "words")]
    http: Option<String>,
    /// Connect to this SSE server
    #[arg(long, value_name = "URL", group = "recipe", group = "kind", conflicts_with = "words")]
    sse: Option<String>,
    /// After `--`: any command, or the arguments of the package or script
    #[arg(value_name = "COMMAND", group = "recipe")]
    words: Vec<String>,
}

impl RecipeOptions {
    fn recipe(&self, scope: Scope) -> Recipe {
        let with = |first: &str| {
            std::iter::once(first.to_owned()).chain(self.words.iter().cloned()).collect()
        };
        match self {
            Self { uvx: Some(package), .. } => Recipe::Uvx(with(package)),
            Self { npx: Some(package), .. } => Recipe::Npx(with(package)),
            Self { python: Some(script), .. } => {
                // The user's servers start in whatever project is at hand.
                let whole = std::path::absolute(script).ok().filter(|_| scope == Scope::User);
                Recipe::Python(with(&whole.as_ref().unwrap_or(script).to_string_lossy()))
            }
            Self { http: Some(url), .. } => Recipe::Http(url.clone()),
            Self { sse: Some(url), .. } => Recipe::Sse(url.clone()),
            Self { words, .. } => Recipe::Command(words.clone()),
        }
    }
}

struct Session<'a> {
    options: &'a Options,
    scopes: Scopes,
    project: PathBuf,
    profile: RuntimeProfile,
    dialer: Dialer,
    oauth: OAuth,
}

pub(crate) async fn run(options: &Options, output: &mut Output) -> Result<(), Diagnostics> {
    let (profile, dialer) = network(&options.network, output)?;
    let project =
        std::env::current_dir().map_err(|error| failed("find the current directory", &error))?;
    let scopes =
        Scopes::new(login::home()?, DIRECTORY).project(&project).trust_all(options.trust_project);
    let scopes = options.config.iter().fold(scopes, Scopes::explicit);
    let session =
        Session { options, scopes, project, profile, oauth: login::oauth(&dialer)?, dialer };
    let only = options.project.then_some(Scope::Project);
    let done = |output: &mut Output, what: String, file: &std::path::Path| {
        output.line(format!("{what} in {}", file.display()));
        output.field("file", file);
    };
    match &options.action {
        Action::Add { name, recipe } => {
            let scope = only.unwrap_or(Scope::User);
            done(
                output,
                format!("Added `{name}`"),
                &session.scopes.add(scope, name, &recipe.recipe(scope))?,
            );
            let configured = session.load(output).await;
            output.warn(configured.find(name.as_str(), Some(scope)).ok().and_then(waiting));
        }
        Action::List => list(
            session
                .load(output)
                .await
                .servers
                .iter()
                .filter(|each| only.is_none_or(|scope| each.scope == scope)),
            output,
        ),
        Action::Remove { name } => {
            let configured = session.scopes.load(&session.dialer, &session.oauth, PERSON).await;
            let found = configured.find(name, only);
            // An entry that is faulty can be removed too.
            let (scope, key) =
                found.as_ref().map_or((only.unwrap_or(Scope::User), name.as_str()), |each| {
                    (each.scope, each.key())
                });
            match session.scopes.remove(scope, key)? {
                Some(file) => done(output, format!("Removed `{name}`"), &file),
                None => found.map(drop)?,
            }
        }
        Action::Enable { name, tool } | Action::Disable { name, tool } => {
            let (configured, enabled) =
                (session.load(output).await, matches!(options.action, Action::Enable { .. }));
            let server = configured.find(name, only)?;
            tool.as_ref().map_or_else(
                || server.set_enabled(enabled),
                |tool| server.set_tool_enabled(tool, enabled),
            )?;
            done(
                output,
                format!(
                    "Switched `{}` {}",
                    tool.as_ref().unwrap_or(name),
                    if enabled { "on" } else { "off" }
                ),
                &server.file,
            );
        }
        Action::Approve { name } => {
            let configured = session.load(output).await;
            let server = configured.find(name, Some(Scope::Project))?;
            session.scopes.approve(server)?;
            done(output, format!("Approved `{name}` ({})", summary(server)), &server.file);
        }
        Action::Tools { query } => {
            tools(&session.broker(None, output).await?, query.as_deref(), output).await
        }
        Action::Call { tool, arguments } => {
            let arguments = Document::json(arguments).to_value().map_err(|error| {
                invalid(&error.message, "give the arguments as one JSON object")
            })?;
            call(&session.broker(Some(tool), output).await?, tool, arguments, output).await?;
        }
        Action::Login { target, how } => {
            let (connection, variable) = session.connection(target, output).await?;
            login::login(&session.oauth, &connection, how, variable.as_deref()).await?;
            output.line(format!("Signed in to `{}`", target.name));
        }
        Action::Logout(target) => {
            login::logout(&session.connection(target, output).await?.0, output).await?
        }
    }
    Ok(())
}

impl Session<'_> {
    /// A faulty entry is a warning here: it doesn't stop the others.
    async fn load(&self, output: &mut Output) -> Configured {
        let configured = self.scopes.load(&self.dialer, &self.oauth, PERSON).await;
        output.warn(configured.problems.iter().cloned().map(Diagnostic::into_warning));
        configured
    }

    /// Each server that may start, and the variable that its configuration names for a token.
    async fn servers(
        &self,
        output: &mut Output,
    ) -> Result<Vec<(BrokerServer, Option<String>)>, Diagnostics> {
        let signed_in = |server: &_, policy: &_| {
            self.oauth
                .connection(PERSON, server, policy)
                .map_or(Credential::None, Credential::Connection)
        };
        if let Some(path) = &self.options.abox {
            let policy = Policy::new(&self.profile);
            let servers = HostConfig::parse(&read(path)?)?.servers.into_iter().map(|each| {
                let credential = each
                    .token(|name| std::env::var(name).ok())
                    .unwrap_or_else(|| signed_in(&each.server, &policy));
                let variable = each.server.platform.oauth.is_none().then_some(each.token_variable);
                (
                    BrokerServer {
                        server: each.server,
                        options: BrokerOptions::default(),
                        policy: policy.clone(),
                        credential,
                    },
                    variable,
                )
            });
            return Ok(servers.collect());
        }
        let configured = self.load(output).await;
        output.warn(configured.servers.iter().filter_map(waiting));
        let servers = configured.in_effect().map(|each| {
            let policy = each.policy(&self.profile);
            let credential =
                if each.vouched { signed_in(&each.server, &policy) } else { Credential::None };
            (
                BrokerServer {
                    server: each.server.clone(),
                    options: each.options.clone(),
                    policy,
                    credential,
                },
                None,
            )
        });
        Ok(servers.collect())
    }

    /// For a call, only the servers whose tool it could be are started.
    async fn broker(&self, tool: Option<&str>, output: &mut Output) -> Result<Broker, Diagnostics> {
        let mut servers: Vec<BrokerServer> =
            self.servers(output).await?.into_iter().map(|(server, _)| server).collect();
        let fits = |naming: Naming, each: &BrokerServer| {
            tool.is_some_and(|tool| naming.fits(each.server.name.as_str(), tool))
        };
        let naming = [Naming::Short, Naming::Prefixed]
            .into_iter()
            .find(|naming| servers.iter().any(|each| fits(*naming, each)));
        servers.retain(|each| {
            naming.map_or_else(
                || tool.is_none_or(|tool| tool.starts_with("mcp_")),
                |naming| fits(naming, each),
            )
        });
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let settings = Settings::default()
            .dialer(self.dialer.clone())
            .variables(variables)
            .directory(&self.project);
        Ok(Broker::start(
            servers,
            settings.naming(naming.unwrap_or(Naming::Short)).show_stderr(self.options.verbose),
        ))
    }

    async fn connection(
        &self,
        Target { name, agent }: &Target,
        output: &mut Output,
    ) -> Result<(Connection, Option<String>), Diagnostics> {
        let found = match agent {
            Some(path) => {
                let servers = Agent::read(&read(path)?, Some("shell"))?.0.mcp_servers.into_values();
                servers.map(|server| (server, Policy::new(&self.profile), None)).collect::<Vec<_>>()
            }
            None => self
                .servers(output)
                .await?
                .into_iter()
                .map(|(each, variable)| (each.server, each.policy, variable))
                .collect(),
        };
        let found = found.into_iter().find(|(server, ..)| server.name.as_str() == name);
        let connection = found.and_then(|(server, policy, variable)| {
            Some((self.oauth.connection(PERSON, &server, &policy)?, variable))
        });
        let message = format!("there is no remote server `{name}` that may be used");
        Ok(connection.ok_or_else(|| {
            Diagnostic::error(
                Code::NotFound,
                &Pointer::ROOT,
                message,
                "see `astrabox mcp list`, or give `--agent FILE`",
            )
        })?)
    }
}

fn waiting(each: &ScopedServer) -> Option<Diagnostic> {
    let (name, gate) = (&each.server.name, each.gate.filter(|_| !each.server.platform.disabled)?);
    let message =
        format!("the project's server `{name}` doesn't start until it is approved: {gate}");
    Some(Diagnostic::warning(
        Code::ServerNotApproved,
        &Pointer::ROOT,
        message,
        format!("read it in {}, then run `astrabox mcp approve {name}`", each.file.display()),
    ))
}

/// What it runs or where it connects, without the values that may be credentials.
fn summary(each: &ScopedServer) -> String {
    match &each.server.transport {
        Transport::Stdio(stdio) => {
            let variables = stdio.env.keys().map(|name| format!("{name}=..."));
            let words = [&stdio.command].into_iter().chain(&stdio.args).map(|word| {
                if word.has_typed_credential() { "...".to_owned() } else { word.to_string() }
            });
            variables.chain(words).collect::<Vec<_>>().join(" ")
        }
        Transport::Http(remote) | Transport::Sse(remote) => {
            remote.url.to_string().split('?').next().unwrap_or_default().to_owned()
        }
    }
}

fn list<'a>(servers: impl Iterator<Item = &'a ScopedServer>, output: &mut Output) {
    let mut rows = Vec::new();
    for each in servers {
        let state = match (each.gate, each.shadowed, each.server.platform.disabled) {
            (Some(_), ..) => "pending approval",
            (_, true, _) => "shadowed",
            (.., true) => "disabled",
            _ => "enabled",
        };
        let (name, scope) =
            (&each.server.name, if each.scope == Scope::User { "user" } else { "project" });
        output.line(format!("{name:<20} {scope:<8} {state:<17} {}", summary(each)));
        rows.push(json!({ "name": name, "scope": scope, "state": state.replace(' ', "_"), "gate": each.gate, "type": each.server.transport.kind(), "file": each.file }));
    }
    if rows.is_empty() {
        output.line("There are no servers. Add one with `astrabox mcp add`.");
    }
    output.field("servers", rows);
}

async fn tools(broker: &Broker, query: Option<&str>, output: &mut Output) {
    let spinner = output.progress("Connecting");
    broker.settled().await;
    drop(spinner);
    for server in broker.status() {
        let error = match server.health {
            Health::Failed(why) => CallError::Unavailable(format!(
                "the server `{}` is not available: {why}",
                server.name
            )),
            Health::NeedsSignIn => {
                CallError::Unavailable(format!("the server `{}` needs a sign-in", server.name))
            }
            _ => continue,
        };
        output.warn([unanswered(&error).into_warning()]);
    }
    let tools = query.map_or_else(|| broker.tools(), |query| broker.select(query));
    for tool in &tools {
        output.line(format!(
            "{:<40} {:.100}",
            tool.name,
            tool.description.lines().next().unwrap_or_default()
        ));
    }
    output.field("tools", tools);
    output.field("servers", broker.status());
}

async fn call(
    broker: &Broker,
    tool: &str,
    arguments: Value,
    output: &mut Output,
) -> Result<(), Diagnostic> {
    if tool == "mcp_search_tools" {
        broker.settled().await;
    }
    let result = broker.call_named(tool, arguments).await.map_err(|error| unanswered(&error))?;
    for block in result["content"].as_array().into_iter().flatten() {
        let text = block["text"].as_str().map_or_else(
            || format!("[{}; see --json]", block["type"].as_str().unwrap_or_default()),
            str::to_owned,
        );
        text.lines().for_each(|line| output.line(line.replace('\t', "    ")));
    }
    output.field("result", &result);
    match result["isError"] == true {
        true => Err(Diagnostic::error(
            Code::ToolCallFailed,
            &Pointer::ROOT,
            "the tool reports an error",
            "see its result",
        )),
        false => Ok(()),
    }
}

fn unanswered(error: &CallError) -> Diagnostic {
    let (code, help) = match error {
        CallError::UnknownTool(_) => (Code::NotFound, "see `astrabox mcp tools`"),
        CallError::NeedsSignIn => (Code::SignInFailed, "run `astrabox mcp login NAME`"),
        CallError::TimedOut => (Code::ToolCallFailed, "raise the server's `timeoutMs`"),
        CallError::Refused(_) => {
            (Code::ToolCallFailed, "check the arguments against `astrabox mcp tools --json`")
        }
        _ => (
            Code::ToolCallFailed,
            "`--verbose` shows what a command says; a remote server may need `astrabox mcp login NAME`",
        ),
    };
    Diagnostic::error(code, &Pointer::ROOT, error.to_string(), help)
}
