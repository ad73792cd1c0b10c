//! Edits between brackets: all of JSON, YAML's flow style, and TOML's arrays and inline tables.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::render;
use super::splice::{Splice, Text};
use crate::format::syntax::{Format, Node};

impl Text<'_> {
    pub(super) fn append_flow(self, container: &Node, value: &Value) -> Vec<Splice> {
        let entries = entries(container);
        let outer = self.indent(container.span.start);
        let Some(last) = entries.last() else {
            // Only comments are inside. The entries go on lines of their own below them.
            let end = self.text[..container.span.end - 1].trim_end().len();
            let lines = self.entry_lines(value, &format!("{outer}  "), "  ");
            return vec![Splice::insert(end, lines)];
        };
        let comma = self.comma_after(last.end);
        let after = comma.map_or(last.end, |at| at + 1);
        let trailing = if comma.is_some() { "," } else { "" };
        let (at, added) = if self.text[container.span.start..entries[0].start].contains('\n') {
            let indent = self.indent(last.start);
            let unit = indent.strip_prefix(outer).unwrap_or("  ");
            // A comment on the last entry's line stays with that entry.
            (self.skip_comments(after, false), self.entry_lines(value, indent, unit))
        } else {
            let inline =
                render::entries(value, self.format, |each| render::inline(each, self.format));
            (after, format!(" {}", inline.join(", ")))
        };
        let mut splices = vec![Splice::insert(at, added + trailing)];
        if comma.is_none() {
            splices.push(Splice::insert(last.end, ",".to_owned()));
        }
        splices
    }

    fn entry_lines(self, value: &Value, indent: &str, unit: &str) -> String {
        let entries = render::entries(value, self.format, |each| match self.format {
            Format::Toml => render::inline(each, self.format),
            _ => render::indented(each, indent, unit),
        });
        entries.iter().map(|entry| format!("\n{indent}{entry}")).collect::<Vec<_>>().join(",")
    }

    pub(super) fn remove_flow(self, container: &Node, gone: &BTreeSet<usize>) -> Vec<Splice> {
        let entries = entries(container);
        let mut splices = Vec::new();
        for (index, entry) in entries.iter().enumerate().filter(|(index, _)| gone.contains(index)) {
            let comma = self.comma_after(entry.end);
            let previous =
                index.checked_sub(1).map_or(container.span.start + 1, |each| entries[each].end);
            let previous = self.comma_after(previous).map_or(previous, |at| at + 1);
            // Blanks at the end of a comment are a part of it.
            let start = self.text[..entry.start]
                .trim_end()
                .len()
                .max(self.skip_comments(previous, false))
                .min(entry.start);
            // The line break before the entry may be what ends a comment.
            let rest = self.text[comma.map_or(entry.end, |at| at + 1)..]
                .trim_start_matches(|c: char| c.is_whitespace() && !"\r\n".contains(c));
            // Only a line comment would swallow what follows it.
            let probe = format!("{}x", &self.text[previous.min(start)..start]);
            let ends_comment = Text { text: &probe, ..self }.skip_comments(0, true) == probe.len()
                && self.text[start..entry.start].contains('\n')
                && !rest.starts_with(['\r', '\n']);
            splices.push(Splice::cut(if ends_comment { entry.start } else { start }..entry.end));
            splices.extend(comma.map(|at| Splice::cut(at..at + 1)));
        }
        let bare_end = entries.last().is_some_and(|last| self.comma_after(last.end).is_none());
        let new_last = (0..entries.len()).rfind(|index| !gone.contains(index)).filter(|_| bare_end);
        let comma = new_last.and_then(|index| self.comma_after(entries[index].end));
        splices.extend(comma.map(|at| Splice::cut(at..at + 1)));
        splices
    }

    fn comma_after(self, at: usize) -> Option<usize> {
        let rest = self.text[self.skip_comments(at, true)..].trim_start();
        rest.starts_with(',').then(|| self.text.len() - rest.len())
    }

    /// The end of the comments that follow `at`, on its own line or on any.
    fn skip_comments(self, mut at: usize, any_line: bool) -> usize {
        loop {
            let rest = &self.text[at..];
            let rest =
                if any_line { rest.trim_start() } else { rest.trim_start_matches([' ', '\t']) };
            let length = if rest.starts_with(self.line_comment()) {
                rest.find(['\r', '\n']).unwrap_or(rest.len())
            } else if let Some(inside) =
                rest.strip_prefix("/*").filter(|_| self.format == Format::Json)
            {
                inside.find("*/").map_or(rest.len(), |end| end + 4)
            } else {
                return at;
            };
            at = self.text.len() - rest.len() + length;
        }
    }

    fn line_comment(self) -> &'static str {
        if self.format == Format::Json { "//" } else { "#" }
    }
}

fn entries(container: &Node) -> Vec<Range<usize>> {
    let members = container.members().iter().map(|each| each.at..each.value.span.end.max(each.at));
    members.chain(container.items().iter().map(|each| each.span.clone())).collect()
}
