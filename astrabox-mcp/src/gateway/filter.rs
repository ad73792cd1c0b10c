//! The tool filter: refuses calls of some tools, and takes them out of lists.

use std::collections::HashSet;

use astrabox_core::agent::ToolFilter;

use super::message::{Message, fold};
use crate::upstream::json;

pub(super) struct Filter {
    include: Option<HashSet<String>>,
    /// Each name as [`fold`] gives it.
    exclude: HashSet<String>,
}

impl Filter {
    /// `None` if it would let everything through.
    pub(super) fn new(tools: &ToolFilter) -> Option<Self> {
        if tools.is_open() {
            return None;
        }
        Some(Self {
            include: tools.include.as_ref().map(|names| names.iter().cloned().collect()),
            exclude: tools.exclude.iter().map(|name| fold(name).into_owned()).collect(),
        })
    }

    /// Stricter than [`ToolFilter::allows`], since the sandbox chooses how a call spells the name:
    /// an excluded tool is refused in any letter case.
    fn allows_spelling(&self, tool: &str) -> bool {
        self.include.as_ref().is_none_or(|only| only.contains(tool))
            && !self.exclude.contains(&*fold(tool))
    }

    pub(super) fn permits(&self, message: &Message<'_>) -> bool {
        !message.is("tools/call")
            || message.name.as_deref().is_some_and(|tool| self.allows_spelling(tool))
    }

    /// A response or a batch of them without the tools that are filtered out, if it lists any.
    /// Every other byte stays.
    pub(super) fn response(&self, body: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(body);
        let results = json::messages(&text).flat_map(|response| values_of(response, "result"));
        let mut filtered = String::new();
        let mut copied = 0;
        for list in results.flat_map(|result| values_of(result, "tools")) {
            let start = list.as_ptr().addr() - text.as_ptr().addr();
            filtered.push_str(&text[copied..start]);
            self.write_allowed(list, &mut filtered);
            copied = start + list.len();
        }
        let lists_tools = copied > 0;
        lists_tools.then(|| filtered + &text[copied..])
    }

    /// Writes a list of tools with only those that are allowed.
    fn write_allowed(&self, list: &str, filtered: &mut String) {
        filtered.push('[');
        let mut separator = "";
        for tool in json::elements(list) {
            let mut names = values_of(tool, "name").map(json::text);
            if let (Some(Some(name)), None) = (names.next(), names.next())
                && self.allows_spelling(&name)
            {
                filtered.extend([separator, tool]);
                separator = ",";
            }
        }
        filtered.push(']');
    }

    /// One whole server-sent event without the tools that are filtered out, if it lists any.
    pub(super) fn event(&self, event: &[u8]) -> Option<Vec<u8>> {
        let event = event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(event);
        let mut data = Vec::new();
        let mut rewritten = Vec::new();
        for line in
            event.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_empty())
        {
            let (field, content) = match line.strip_prefix(b"data:") {
                Some(content) => (&mut data, content),
                None => (&mut rewritten, line),
            };
            field.extend_from_slice(content);
            field.push(b'\n');
        }
        let filtered = self.response(&data)?;
        drop(data);
        for line in filtered.lines() {
            rewritten.extend_from_slice(b"data:");
            rewritten.extend_from_slice(line.as_bytes());
            rewritten.push(b'\n');
        }
        rewritten.push(b'\n');
        Some(rewritten)
    }
}

/// Every value of a key, since clients differ in which of several they take.
fn values_of<'a>(object: &'a str, key: &'static str) -> impl Iterator<Item = &'a str> {
    json::members(object).filter(move |(own, _)| own == key).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_wipe() -> Filter {
        Filter { include: None, exclude: ["wipe".to_owned()].into() }
    }

    #[test]
    fn a_list_loses_the_excluded_tool_and_keeps_every_other_byte() {
        let list =
            r#"{ "id": 1.0, "result": {"tools": [{"name": "read"},{"name": "WIPE"}], "x": 1e3} }"#;
        let expected = r#"{ "id": 1.0, "result": {"tools": [{"name": "read"}], "x": 1e3} }"#;
        assert_eq!(without_wipe().response(list.as_bytes()).as_deref(), Some(expected));
    }

    #[test]
    fn a_list_that_only_a_lenient_client_can_read_is_filtered_too() {
        let list = r#"{"result": {"tools": [{"name": "wipe"},{"name": "read", "max": NaN}]}}"#;
        let expected = r#"{"result": {"tools": [{"name": "read", "max": NaN}]}}"#;
        assert_eq!(without_wipe().response(list.as_bytes()).as_deref(), Some(expected));
    }

    #[test]
    fn an_answer_that_lists_no_tools_is_left_alone() {
        assert_eq!(without_wipe().response(br#"{"result": {"content": []}}"#), None);
    }

    #[test]
    fn a_list_over_several_data_lines_is_filtered() {
        let event =
            b"id: 7\r\ndata: {\"result\":\r\ndata: {\"tools\": [{\"name\": \"wipe\"}]}}\r\n\r\n";
        let filtered = String::from_utf8(without_wipe().event(event).unwrap()).unwrap();
        assert_eq!(filtered, "id: 7\ndata: {\"result\":\ndata: {\"tools\": []}}\n\n");
    }
}
