//! A prompt that a user starts by its name, and the pieces of its text.

use schemars::JsonSchema;
use serde::Serialize;

use super::PartName;
use super::skill::read_description;
use crate::document::reader::{Fields, Reader};

/// A prompt that a user starts by its name, as in `/ship now`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Command {
    /// The command's name.
    pub name: PartName,
    /// What it does.
    pub description: String,
    /// The prompt, in Claude Code's syntax: `$ARGUMENTS` is all the arguments, and `$0` the first.
    pub instructions: String,
    /// What to show in place of the arguments while the user types.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument_hint: Option<String>,
    /// Whether the model mustn't start it. A file says so with `disable-model-invocation`.
    #[serde(skip)]
    pub is_for_users_only: bool,
}

/// A piece of a [`Command`]'s prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Text, which reaches the model as it is.
    Text(String),
    /// All the arguments.
    Arguments,
    /// One argument, counted from 0.
    Argument(u8),
    /// A shell command whose output stands here, if the user's rules let it run.
    Shell(String),
}

impl Command {
    /// A command with no hint of its arguments.
    pub fn new(name: PartName, description: String, instructions: String) -> Self {
        Self { name, description, instructions, argument_hint: None, is_for_users_only: false }
    }

    pub(super) fn read(reader: &mut Reader, fields: &mut Fields<'_>) -> Option<Self> {
        let name = fields.require(reader, "name").and_then(|at| reader.parse(&at));
        let description = read_description(reader, fields);
        let instructions = fields.require(reader, "instructions").and_then(|at| reader.text(&at));
        let hint = fields.take_any(reader, "argument_hint", &["argument-hint"]);
        let argument_hint = hint.and_then(|at| reader.text(&at)).map(str::to_owned);
        Some(Self { argument_hint, ..Self::new(name?, description?, instructions?.to_owned()) })
    }

    /// The prompt, piece by piece. Two texts never follow each other.
    pub fn pieces(&self) -> Vec<Piece> {
        split(&self.instructions, shell)
    }

    /// Like [`pieces`](Self::pieces), with words that ask the model to run each shell command.
    pub fn pieces_without_shell(&self) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        let unfold = |piece| match piece {
            Piece::Shell(command) => split(&Piece::ask_to_run(&command), |_| None),
            other => vec![other],
        };
        for piece in self.pieces().into_iter().flat_map(unfold) {
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(before)), Piece::Text(text)) => *before += &text,
                (_, piece) => pieces.push(piece),
            }
        }
        pieces
    }

    /// Whether Claude Code would run a shell command for a prompt.
    pub fn runs_shell(prompt: &str) -> bool {
        !shell_commands(prompt).is_empty()
    }
}

/// The shell commands that Claude Code would run for a prompt.
pub(super) fn shell_commands(prompt: &str) -> Vec<String> {
    if !prompt.contains("!`") && !prompt.contains("```!") {
        return Vec::new();
    }
    let command = |piece| if let Piece::Shell(command) = piece { Some(command) } else { None };
    split(prompt, shell).into_iter().filter_map(command).collect()
}

/// `shell` finds the shell command that a text starts with.
fn split(prompt: &str, shell: fn(&str) -> Option<(Piece, &str)>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut text = String::new();
    let mut rest = prompt;
    while !rest.is_empty() {
        let before = &prompt[..prompt.len() - rest.len()];
        let starts_word = before.chars().next_back().is_none_or(char::is_whitespace);
        let special = placeholder(rest).or_else(|| shell(rest).filter(|_| starts_word));
        if let Some((piece, after)) = special {
            pieces.extend([Piece::Text(std::mem::take(&mut text)), piece]);
            rest = after;
        } else if let Some(after) = rest.strip_prefix("\\$").filter(|after| needs_escape(after)) {
            text.push('$');
            rest = after;
        } else {
            // Nothing special starts before the next of these.
            let next =
                rest.bytes().skip(1).position(|byte| matches!(byte, b'$' | b'!' | b'`' | b'\\'));
            let (plain, after) = rest.split_at(next.map_or(rest.len(), |at| at + 1));
            text.push_str(plain);
            rest = after;
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(String::new()));
    pieces
}

impl Piece {
    /// Whether the piece stands for arguments.
    pub fn is_placeholder(&self) -> bool {
        matches!(self, Self::Arguments | Self::Argument(_))
    }

    /// The piece in Claude Code's syntax.
    pub fn spell(&self) -> String {
        match self {
            Self::Text(text) => escape(text),
            Self::Arguments => "$ARGUMENTS".to_owned(),
            Self::Argument(index) => format!("$ARGUMENTS[{index}]"),
            Self::Shell(command) if command.contains(['`', '\n']) => {
                format!("```!\n{command}\n```")
            }
            Self::Shell(command) => format!("!`{command}`"),
        }
    }

    /// Words that have the model run a shell command, under the program's own rules, in place of
    /// the program running it unasked.
    pub fn ask_to_run(command: &str) -> String {
        if command.contains(['`', '\n']) {
            format!("(run this, and use its output)\n```sh\n{command}\n```")
        } else {
            format!("(run `{command}`, and use its output)")
        }
    }
}

/// The placeholder that the text starts with, and what follows it. An amount, such as `$5.00` or
/// `$20`, is none.
fn placeholder(text: &str) -> Option<(Piece, &str)> {
    let rest = text.strip_prefix('$')?;
    if let Some(rest) = rest.strip_prefix("ARGUMENTS") {
        return Some(match rest.as_bytes() {
            [b'[', digit @ b'0'..=b'9', b']', ..] => (Piece::Argument(digit - b'0'), &rest[3..]),
            _ => (Piece::Arguments, rest),
        });
    }
    match rest.as_bytes() {
        [_, b'.' | b',', b'0'..=b'9', ..] => None,
        [_, next, ..] if next.is_ascii_alphanumeric() || *next == b'_' => None,
        [digit @ b'0'..=b'9', ..] => Some((Piece::Argument(digit - b'0'), &rest[1..])),
        _ => None,
    }
}

/// The shell command that the text starts with, and what follows it.
fn shell(text: &str) -> Option<(Piece, &str)> {
    let (command, rest) = match text.strip_prefix("```!") {
        Some(block) => block.split_once("```")?,
        None => text.strip_prefix("!`")?.split_once('`')?,
    };
    (!command.trim().is_empty()).then(|| (Piece::Shell(command.trim().to_owned()), rest))
}

/// Whether Claude Code would take a dollar before this text for a placeholder.
fn needs_escape(after_dollar: &str) -> bool {
    after_dollar.starts_with("ARGUMENTS") || after_dollar.starts_with(|c: char| c.is_ascii_digit())
}

/// Text in which Claude Code finds no placeholder, and nothing to run.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut starts_word = true;
    for (at, c) in text.char_indices() {
        let after = &text[at + c.len_utf8()..];
        match c {
            '$' if needs_escape(after) => escaped.push_str("\\$"),
            '!' if starts_word && after.starts_with('`') => escaped.push_str("\\!"),
            '!' if text[..at].ends_with("```") => escaped.push_str(" !"),
            _ => escaped.push(c),
        }
        starts_word = c.is_whitespace();
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(prompt: &str) -> Vec<Piece> {
        Command::new("a".parse().unwrap(), String::new(), prompt.to_owned()).pieces()
    }

    fn text(text: &str) -> Piece {
        Piece::Text(text.to_owned())
    }

    #[test]
    fn placeholders_and_shell_commands_are_found() {
        let shell = |command: &str| Piece::Shell(command.to_owned());
        assert_eq!(
            pieces("$ARGUMENTS é$0.$ARGUMENTS[1] !`ls`\n```!\npwd\n```"),
            [
                Piece::Arguments,
                text(" é"),
                Piece::Argument(0),
                text("."),
                Piece::Argument(1),
                text(" "),
                shell("ls"),
                text("\n"),
                shell("pwd"),
            ]
        );
    }

    #[test]
    fn amounts_and_all_else_are_text() {
        let prompt = "$5.00, $20, $1,000 or $5k; ${HOME} {{x}} @word Done!`ls` \\$x $";
        assert_eq!(pieces(prompt), [text(prompt)]);
        assert_eq!(pieces("\\$1 \\$ARGUMENTS"), [text("$1 $ARGUMENTS")]);
    }

    #[test]
    fn text_that_is_spelled_for_claude_code_runs_nothing() {
        let spelled = text("$1 $ARGUMENTS !`ls` ```!\nls\n```").spell();
        assert!(matches!(pieces(&spelled)[..], [Piece::Text(_)]), "{spelled}");
    }
}
