//! `astrabox mcp`: the servers in the user's and the project's mcp.json.

mod options;
mod servers;
mod session;
mod tools;

use astrabox::mcp::scopes::{Scope, Scopes};
use astrabox::{Diagnostics, Document};

use crate::agent::network;
use crate::login::{self, DIRECTORY};
use crate::output::Output;
use crate::{failed, invalid};
use options::Action;
pub(crate) use options::Options;
use servers::{list, summary, waiting};
use session::Session;
use tools::{call, own_name, tools};

pub(crate) async fn run(options: &Options, output: &mut Output) -> Result<(), Diagnostics> {
    let (profile, dialer) = network(&options.network, output)?;
    let project =
        std::env::current_dir().map_err(|error| failed("find the current directory", &error))?;
    let scopes =
        Scopes::new(login::home()?, DIRECTORY).project(&project).trust_all(options.trust_project);
    let scopes = options.config.iter().fold(scopes, Scopes::explicit);
    let session =
        Session { options, scopes, project, profile, oauth: login::oauth(&dialer)?, dialer };
    let only = options.scope();
    let connects = matches!(
        options.action,
        Action::Tools { .. } | Action::Call { .. } | Action::Login { .. } | Action::Logout(_)
    );
    if options.abox.is_some() && !connects {
        return Err(invalid(
            "`--abox` is for login, logout, tools and call",
            "edit that file by hand",
        )
        .into());
    }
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
            let configured = session.load(output).await?;
            output.warn(configured.find(name.as_str(), Some(scope)).ok().and_then(waiting));
        }
        Action::List => list(
            session
                .load(output)
                .await?
                .servers
                .iter()
                .filter(|each| only.is_none_or(|scope| each.scope == scope)),
            output,
        ),
        Action::Remove { name } => {
            let file = session.remove(name, output).await?;
            done(output, format!("Removed `{name}`"), &file);
        }
        Action::Enable { name, tool } | Action::Disable { name, tool } => {
            let (configured, enabled) =
                (session.load(output).await?, matches!(options.action, Action::Enable { .. }));
            let server = configured.find(name, only)?;
            match tool {
                None => server.set_enabled(enabled)?,
                Some(tool) => {
                    server.set_tool_enabled(own_name(&server.server.name, tool)?, enabled)?
                }
            }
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
            let configured = session.load(output).await?;
            if only == Some(Scope::User) {
                return Err(
                    invalid("your own servers need no approval", "leave `--user` out").into()
                );
            }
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
