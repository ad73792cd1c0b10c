//! A server that is a command.

use std::process::Stdio as Stream;

use astrabox_core::agent::{Stdio, Template, Variable};
use tokio::process::Command;

use super::Settings;
use crate::upstream::{MessageLimit, StdioServer, UpstreamError};

/// What a child gets of the host's variables, beside its own `env`.
const INHERITED: [&str; 10] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LC_ALL", "TMPDIR", "TZ"];

/// Starts a server whose variables are filled in.
pub(super) fn spawn(
    stdio: &Stdio,
    settings: &Settings,
    limit: MessageLimit,
) -> Result<StdioServer, UpstreamError> {
    let command = command(stdio, settings).map_err(|unset| {
        UpstreamError::unreachable(format!("the variable `{}` is not set", unset.name))
    })?;
    StdioServer::spawn(command, limit).map_err(|error| {
        UpstreamError::unreachable(format!("`{}` can't be started: {error}", stdio.command))
    })
}

fn command(stdio: &Stdio, settings: &Settings) -> Result<Command, Variable> {
    let text = |value: &Template| value.expand(&|name| settings.variable(name));
    let mut command = Command::new(text(&stdio.command)?);
    for argument in &stdio.args {
        command.arg(text(argument)?);
    }
    command.env_clear();
    for name in INHERITED {
        if let Some(value) = settings.variables.get(name) {
            command.env(name, value);
        }
    }
    for (name, value) in &stdio.env {
        command.env(name, text(value)?);
    }
    let mut directory = settings.directory.clone().unwrap_or_else(|| ".".into());
    if let Some(own) = &stdio.cwd {
        directory.push(with_home(text(own)?, settings));
    }
    let errors = if settings.show_stderr { Stream::inherit() } else { Stream::null() };
    command.current_dir(directory).stderr(errors);
    Ok(command)
}

/// The path with a leading `~` replaced by the home directory.
fn with_home(path: String, settings: &Settings) -> String {
    match (path.strip_prefix('~'), settings.variable("HOME")) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => home + rest,
        _ => path,
    }
}
