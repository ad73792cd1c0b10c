//! What a command prints: text for people, or one JSON object.

mod diagnostic;
mod summary;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use astrabox::diagnostic::Printable;
use astrabox::mcp::broker::Json;
use astrabox::{Diagnostic, Diagnostics, Document};
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::system_error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Field {
    Value(Value),
    Exact(Json),
}

/// Collects a command's output in both formats, and prints the one that was asked for.
pub(crate) struct Output {
    format: Format,
    text: String,
    /// The JSON object. It is `None` once it has been printed, because there is only ever one.
    object: Option<BTreeMap<String, Field>>,
    diagnostics: Diagnostics,
    /// The documents whose lines diagnostics may show, the Agent's first.
    documents: Vec<Document>,
    /// Whether the standard output carries something else, such as a tar.
    stdout_is_taken: bool,
    /// The exit code of a command that was run, which becomes ours.
    exit_code: Option<u8>,
    /// Whether the answer is no, though nothing has failed.
    has_found_drift: bool,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            text: String::new(),
            object: Some(
                ["egress", "changes"].map(|key| (key.to_owned(), Field::Value(json!([])))).into(),
            ),
            diagnostics: Diagnostics::new(),
            documents: Vec::new(),
            stdout_is_taken: false,
            exit_code: None,
            has_found_drift: false,
        }
    }

    /// Lets diagnostics show lines of this document.
    pub(crate) fn may_quote(&mut self, document: &Document) {
        self.documents.push(document.clone());
    }

    /// Sends everything to the standard error.
    pub(crate) fn leave_stdout_free(&mut self) {
        self.stdout_is_taken = true;
    }

    /// Ends with the exit code of a command that was run.
    pub(crate) fn exit_with(&mut self, code: u8) {
        self.exit_code = Some(code);
        self.field("exit_code", code);
    }

    /// Ends as a failure does, with no error: something is not as it should be.
    pub(crate) fn found_drift(&mut self) {
        self.has_found_drift = true;
    }

    /// Prints the text so far. JSON waits, since there is only ever one object.
    pub(crate) fn flush_text(&mut self) -> Result<(), Diagnostic> {
        if self.format == Format::Text { self.flush() } else { Ok(()) }
    }

    /// Adds text as it is.
    pub(crate) fn text(&mut self, text: impl AsRef<str>) {
        self.text.push_str(text.as_ref());
    }

    /// Adds one line, with its control characters escaped. It may hold other people's words.
    pub(crate) fn line(&mut self, line: impl AsRef<str>) {
        self.text(format!("{}\n", Printable(line.as_ref())));
    }

    /// Adds indented lines under a title. Without any lines it adds nothing.
    pub(crate) fn section(&mut self, title: &str, lines: impl IntoIterator<Item = String>) {
        let mut lines = lines.into_iter().peekable();
        if lines.peek().is_none() {
            return;
        }
        if !self.text.is_empty() {
            self.text("\n");
        }
        self.line(format!("{title}:"));
        for line in lines {
            self.line(format!("  {line}"));
        }
    }

    /// Sets a field of the JSON object.
    pub(crate) fn field(&mut self, key: &str, value: impl Serialize) {
        if self.format == Format::Json
            && let Some(object) = &mut self.object
        {
            object.insert(key.to_owned(), Field::Value(json!(value)));
        }
    }

    /// Sets a field to a JSON text as it is.
    pub(crate) fn exact_field(&mut self, key: &str, value: Json) {
        if let Some(object) = &mut self.object {
            object.insert(key.to_owned(), Field::Exact(value));
        }
    }

    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = Diagnostic>) {
        self.diagnostics.extend(warnings);
    }

    /// Shows a spinner on a terminal, until the result is dropped.
    pub(crate) fn spinner(&self, message: &'static str) -> Option<ProgressBar> {
        if self.format == Format::Json || !io::stderr().is_terminal() {
            return None;
        }
        let spinner =
            ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        Some(spinner)
    }

    /// Prints all that has been collected so far.
    pub(crate) fn flush(&mut self) -> Result<(), Diagnostic> {
        let diagnostics = std::mem::take(&mut self.diagnostics);
        let text = std::mem::take(&mut self.text);
        match self.format {
            Format::Text => {
                self.print_diagnostics(&diagnostics);
                self.print(&text)
            }
            Format::Json => {
                self.field("ok", !diagnostics.has_errors() && !self.has_found_drift);
                self.field("diagnostics", diagnostics);
                let Some(object) = self.object.take() else { return Ok(()) };
                let text = serde_json::to_string_pretty(&object).map_err(Diagnostic::internal)?;
                self.print(&format!("{text}\n"))
            }
        }
    }

    /// Prints the rest, and gives the exit code for the command's result.
    pub(crate) fn finish(mut self, result: Result<(), Diagnostics>) -> ExitCode {
        self.diagnostics.keep(result);
        let has_failed = self.diagnostics.has_errors() || self.has_found_drift;
        if let Err(problem) = self.flush() {
            self.print_diagnostics(&[problem]);
            return ExitCode::FAILURE;
        }
        ExitCode::from(self.exit_code.unwrap_or(u8::from(has_failed)))
    }

    fn print(&self, text: &str) -> Result<(), Diagnostic> {
        let mut stream: Box<dyn Write> =
            if self.stdout_is_taken { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
            Ok(()) => Ok(()),
            // A reader that has gone away, as `head` does, is no failure of ours.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(system_error("write the output", error)),
        }
    }

    fn print_diagnostics(&self, diagnostics: &[Diagnostic]) {
        let render = |problem| diagnostic::render(problem, &self.documents);
        let text: String = diagnostics.iter().map(render).collect();
        // If the standard error fails, there is nowhere left to say so.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
