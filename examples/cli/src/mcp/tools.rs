//! `astrabox mcp tools` and `astrabox mcp call`.

use astrabox::mcp::Credential;
use astrabox::mcp::broker::{
    Broker, BrokerServer, CallError, Health, Json, Naming, ServerStatus, Settings,
};
use astrabox::{Code, Diagnostic, Diagnostics};
use serde_json::Value;

use super::session::Session;
use crate::error::{error, invalid_request};
use crate::output::Output;

pub(super) async fn list(
    session: &Session<'_>,
    query: Option<&str>,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let broker = Broker::start(servers(session, output).await?, settings(session, Naming::Short));
    let spinner = output.spinner("Connecting");
    broker.settled().await;
    drop(spinner);

    let statuses = broker.status();
    let failures: Diagnostics = statuses.iter().filter_map(failure_of).collect();
    let is_any_connected = statuses.iter().any(|server| server.health == Health::Connected);
    output.warn(statuses.iter().flat_map(left_out_warnings));
    let tools = match query {
        Some(query) => broker.select(query),
        None => broker.tools(),
    };
    for tool in &tools {
        let first_line = tool.description.lines().next().unwrap_or_default();
        output.line(format!("{:<40} {first_line:.100}", tool.name));
    }
    output.field("tools", tools);
    output.field("servers", statuses);
    if !is_any_connected && !failures.is_empty() {
        return Err(failures);
    }
    output.warn(failures.into_iter().map(Diagnostic::into_warning));
    Ok(())
}

pub(super) async fn call(
    session: &Session<'_>,
    tool: &str,
    arguments: &str,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let arguments: Json = arguments.parse().map_err(|error| {
        invalid_request(
            format!("the arguments are not JSON: {error}"),
            "give them as one JSON object",
        )
    })?;
    let servers = servers(session, output).await?;
    let broker = start_for_call(session, servers.clone(), tool);
    if tool == "mcp_search_tools" {
        broker.settled().await;
    }
    let called = broker.call_named_json(tool, arguments).await;
    let exact =
        called.map_err(|error| lack_of_scopes(&servers).unwrap_or_else(|| call_failed(&error)))?;
    let result = exact.to_value().map_err(|error| call_failed(&error))?;
    print_result(&result, &exact, output);
    output.exact_field("result", exact);
    if result["isError"] == true {
        let message = "the tool reports an error";
        return Err(error(Code::ToolCallFailed, message, "see its result").into());
    }
    Ok(())
}

async fn servers(
    session: &Session<'_>,
    output: &mut Output,
) -> Result<Vec<BrokerServer>, Diagnostics> {
    let usable = session.usable_servers(output).await?;
    Ok(usable.into_iter().map(|server| server.entry).collect())
}

/// Starts only the servers whose tool this could be.
fn start_for_call(session: &Session<'_>, mut servers: Vec<BrokerServer>, tool: &str) -> Broker {
    for naming in [Naming::Short, Naming::Prefixed] {
        let may_have_tool = |entry: &BrokerServer| naming.fits(entry.server.name.as_str(), tool);
        if servers.iter().any(may_have_tool) {
            servers.retain(may_have_tool);
            return Broker::start(servers, settings(session, naming));
        }
    }
    // The broker's own tools, `mcp_search_tools` and `mcp_call`, reach every server.
    if !tool.starts_with("mcp_") {
        servers.clear();
    }
    Broker::start(servers, settings(session, Naming::Short))
}

fn settings(session: &Session<'_>, naming: Naming) -> Settings {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Settings::default()
        .dialer(session.network.dialer.clone())
        .variables(variables)
        .directory(&session.project)
        .naming(naming)
        .show_stderr(session.options.verbose)
}

/// A result without blocks of content is shown as it came.
fn print_result(result: &Value, exact: &Json, output: &mut Output) {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    if blocks.is_empty() {
        output.line(exact.as_str());
    }
    for block in blocks {
        if let Some(text) = block["text"].as_str() {
            for line in text.lines() {
                output.line(line.replace('\t', "    "));
            }
        } else {
            let kind = block["type"].as_str().unwrap_or_default();
            output.line(format!("[{kind}; see --json]"));
        }
    }
}

fn failure_of(server: &ServerStatus) -> Option<Diagnostic> {
    let name = &server.name;
    let (cause, message) = match &server.health {
        Health::Failed(why) => {
            (CallError::Unavailable(why.clone()), format!("is not available: {why}"))
        }
        Health::NeedsSignIn => (CallError::NeedsSignIn, "needs a sign-in".to_owned()),
        Health::CredentialRejected => {
            (CallError::CredentialRejected, "rejected its credential".to_owned())
        }
        _ => return None,
    };
    Some(diagnose(&cause, format!("the server `{name}` {message}")))
}

/// The server's challenge is not stored, so the next sign-in must be told its scopes.
fn lack_of_scopes(servers: &[BrokerServer]) -> Option<Diagnostic> {
    servers.iter().find_map(|BrokerServer { server, credential, .. }| {
        let Credential::Connection(connection) = credential else { return None };
        let options: String =
            connection.needed_scopes().iter().map(|scope| format!(" --scope {scope}")).collect();
        let message = format!("the server `{}` needs more permissions", server.name);
        let help = format!(
            "run `astrabox mcp login {}{options}`, with any other scopes that you use",
            server.name
        );
        (!options.is_empty()).then(|| error(Code::SignInFailed, message, help))
    })
}

fn left_out_warnings(server: &ServerStatus) -> impl Iterator<Item = Diagnostic> {
    server.left_out.iter().map(|left_out| {
        let message = format!("at the server `{}`, {left_out}", server.name);
        error(Code::ContentUnusable, message, "its other tools work; tell its maintainer")
            .into_warning()
    })
}

fn call_failed(cause: &CallError) -> Diagnostic {
    diagnose(cause, cause.to_string())
}

fn diagnose(cause: &CallError, message: String) -> Diagnostic {
    let code = match cause {
        CallError::UnknownTool(_) => Code::NotFound,
        CallError::NeedsSignIn => Code::SignInFailed,
        _ => Code::ToolCallFailed,
    };
    let help = match cause {
        CallError::UnknownTool(_) => {
            "see `astrabox mcp tools`, and `astrabox mcp list` for a server that is off or waits \
             for approval"
        }
        CallError::NeedsSignIn => "run `astrabox mcp login` with the server's name",
        CallError::CredentialRejected => {
            "replace the token in its entry, its variable or its sign-in"
        }
        CallError::UnusableResult(_) => {
            "the tool may have done its work; tell the server's maintainer"
        }
        CallError::TimedOut => "raise the server's `timeoutMs`",
        CallError::Refused(_) => {
            "those are the server's words; `astrabox mcp tools --json` has the tool's schema"
        }
        _ => {
            "try again later; `--verbose` shows what a command says, and a private host must be listed in `--profile`"
        }
    };
    error(code, message, help)
}
