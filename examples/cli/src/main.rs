//! The `astrabox` command: a thin layer over the library.

mod arguments;
mod ca_directory;
mod commands;
mod error;
mod files;
mod lock_file;
mod log;
mod mcp;
mod output;
mod run;
mod serving;
mod setup;
mod user;

use std::process::ExitCode;

use astrabox::Diagnostics;
use clap::Parser;
use clap::error::{ContextKind, ContextValue};
use tokio::runtime::Builder;

use arguments::{Arguments, Command};
use error::{invalid_request, system_error};
use output::{Format, Output};

/// The exit code for a command line that can't be parsed.
const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return report_wrong_usage(error),
    };
    if arguments.verbose {
        log::show_everything();
    }
    let format = if arguments.json { Format::Json } else { Format::Text };
    let mut output = Output::new(format);
    let result = run(arguments.command, &mut output);
    output.finish(result)
}

fn run(command: Command, output: &mut Output) -> Result<(), Diagnostics> {
    // One thread serves one sandbox at less cost than several, and is all that it can take.
    let mut runtime = match command {
        Command::Run(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build().map_err(|error| system_error("start", error))?;
    let result = runtime.block_on(commands::run(command, output));
    // A DNS look-up that timed out may still be running, and must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Prints clap's error, or its help or version. With `--json` an error is JSON too.
fn report_wrong_usage(mut error: clap::Error) -> ExitCode {
    // A URL that was refused may hold a credential, so it isn't repeated.
    let value = error.get(ContextKind::InvalidValue);
    if value.is_some_and(|value| value.to_string().contains("://")) {
        error.insert(ContextKind::InvalidValue, ContextValue::String("...".to_owned()));
    }
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    if !(error.use_stderr() && wants_json) {
        error.exit();
    }
    let text = error.to_string();
    let first_paragraph = text.split("\n\n").next().unwrap_or(&text);
    let message = first_paragraph.trim_start_matches("error: ");
    let problem = invalid_request(message, "see `astrabox --help`");
    Output::new(Format::Json).finish(Err(problem.into()));
    ExitCode::from(WRONG_USAGE)
}
