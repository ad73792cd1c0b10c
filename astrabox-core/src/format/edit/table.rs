//! Edits to TOML's tables, whose statements may be spread over the file.

use std::collections::BTreeSet;

use serde_json::Value;

use super::render;
use super::splice::{Splice, Text};
use crate::format::syntax::{Format, Member, Node, Style};

impl Text<'_> {
    pub(super) fn append_table(
        self,
        table: &Node,
        path: &[String],
        value: &Value,
    ) -> Option<Vec<Splice>> {
        let (tables, pairs): (Vec<_>, Vec<_>) =
            value.as_object()?.clone().into_iter().partition(|(_, value)| value.is_object());
        let mut sections = Vec::new();
        let mut splices = Vec::new();
        let pairs = Value::from_iter(pairs);
        let lines =
            render::entries(&pairs, Format::Toml, |each| render::inline(each, Format::Toml));
        let own_lines = (!lines.is_empty()).then(|| {
            if path.is_empty() || !table.span.is_empty() {
                return Some(self.lines_after(last_pair_end(table), &lines.join("\n")));
            }
            render::tables(path, &pairs, &mut sections);
            None
        });
        for (key, value) in tables {
            render::tables(&[path, &[key]].concat(), &value, &mut sections);
        }
        if !sections.is_empty() {
            let gap = if self.text.is_empty() && lines.is_empty() { "" } else { "\n" };
            splices.push(
                self.lines_after(self.text.len(), &format!("{gap}{}", sections.join("\n\n"))),
            );
        }
        splices.extend(own_lines.flatten());
        Some(splices)
    }

    /// Rewrites a table under its own header. One that has none is removed, and added anew later.
    pub(super) fn replace_table(
        self,
        parent: &Node,
        index: usize,
        path: &[String],
        value: &Value,
    ) -> Vec<Splice> {
        let member = &parent.members()[index];
        let header = &member.value.span;
        if header.is_empty() || !value.is_object() {
            return self.remove_statements(parent, &BTreeSet::from([index]));
        }
        let (mut statements, mut sections) = (Vec::new(), Vec::new());
        member.value.members().iter().for_each(|each| self.statements(each, &mut statements));
        render::tables(path, value, &mut sections);
        let mut splices = statements;
        splices.push(Splice::put(header.clone(), sections.join("\n\n")));
        splices
    }

    pub(super) fn remove_statements(self, table: &Node, gone: &BTreeSet<usize>) -> Vec<Splice> {
        let mut statements = Vec::new();
        let members = gone.iter().filter_map(|index| table.members().get(*index));
        members.for_each(|member| self.statements(member, &mut statements));
        statements
    }

    /// Cuts every header and pair that makes up a member, each header with the blank line above it.
    fn statements(self, member: &Member, found: &mut Vec<Splice>) {
        if member.value.style() != Some(Style::Block) {
            return found.push(self.cut_lines(member.at..member.value.span.end));
        }
        for table in std::iter::once(&member.value).chain(member.value.items()) {
            if !table.span.is_empty() {
                let line = self.line_start(table.span.start);
                let above = self.line_start(line.saturating_sub(1));
                let blank = matches!(&self.text[above..line], "\n" | "\r\n");
                found.push(self.cut_lines(if blank { above } else { line }..table.span.end));
            }
            table.members().iter().for_each(|each| self.statements(each, found));
        }
    }
}

/// The end of the last `key = value` under a table's header, or else of the header.
fn last_pair_end(table: &Node) -> usize {
    let ends = table.members().iter().map(|member| match member.value.style() {
        Some(Style::Block) if member.value.span.is_empty() => last_pair_end(&member.value),
        Some(Style::Block) => 0,
        _ => member.value.span.end,
    });
    ends.fold(table.span.end, usize::max)
}
