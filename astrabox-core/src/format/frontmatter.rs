//! The YAML at the top of a SKILL.md, read as its author meant it and written so that the
//! strictest program reads the same.

use serde_json::Value;

use crate::diagnostic::Invalid;
use crate::format::edit::quote;
use crate::format::syntax::{self, Format, Node, Style};

/// Past this many bytes it is no frontmatter but a document with a rule far down.
const MAX_BYTES: usize = 256 << 10;

/// A Markdown file with frontmatter. Changing a field leaves the others and the body as they are.
#[derive(Clone, Debug)]
pub struct Frontmatter<'a> {
    fields: Vec<Field>,
    body: &'a str,
    newline: &'static str,
    repairs: Vec<String>,
}

#[derive(Clone, Debug)]
struct Field {
    key: String,
    value: Value,
    /// Its lines, with the comments that follow it.
    source: String,
}

impl<'a> Frontmatter<'a> {
    /// Reads a file, and mends what makes a strict parser fail: a byte-order mark, lines before
    /// the first `---`, a repeated key, and an unquoted value such as `Use when: x`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let (text, marked) = syntax::decode(bytes)
            .map_err(|_| Invalid::new("it is not UTF-8", "save it as UTF-8"))?;
        let missing = || {
            let help =
                "start it with `---`, `name: ...`, `description: ...` and `---`, each on a line";
            Invalid::new("it has no frontmatter", help)
        };
        let mut lines = text.trim_start().split_inclusive('\n');
        let opening = lines.next().filter(|line| line.trim_end() == "---").ok_or_else(missing)?;
        let rest = &text.trim_start()[opening.len()..];
        let length: usize = lines.take_while(|line| line.trim_end() != "---").map(str::len).sum();
        let (head, closing) = rest.split_at(length);
        if closing.is_empty() || head.len() > MAX_BYTES {
            return Err(missing());
        }
        let newline = if opening.ends_with("\r\n") { "\r\n" } else { "\n" };
        let (closing, body) = closing.split_once('\n').unwrap_or((closing, ""));
        let mut parsed = Self { fields: Vec::new(), body, newline, repairs: Vec::new() };
        if marked
            || !text.starts_with(&format!("---{newline}"))
            || closing.trim_end_matches('\r') != "---"
        {
            parsed.repairs.push("dropped a byte-order mark or blanks around `---`".to_owned());
        }
        match Format::Yaml.parse(head) {
            Ok(Some(root)) if root.style() == Some(Style::Block) && !root.members().is_empty() => {
                parsed.take_parsed(head, &root)
            }
            Ok(Some(root)) if !root.members().is_empty() => {
                let field = |each: &syntax::Member| parsed.field(&each.key, each.value.to_value());
                parsed.fields = root.members().iter().map(field).collect();
            }
            Err(error) if error.too_large => {
                return Err(Invalid::new(
                    format!("its frontmatter is refused: {}", error.message),
                    "simplify it",
                ));
            }
            _ => parsed.take_lines(head),
        }
        let mut seen = std::collections::HashSet::new();
        let count = parsed.fields.len();
        parsed.fields = std::mem::take(&mut parsed.fields)
            .into_iter()
            .rev()
            .filter(|each| seen.insert(each.key.clone()))
            .collect();
        parsed.fields.reverse();
        if parsed.fields.len() < count {
            parsed.repairs.push("dropped a repeated key".to_owned());
        }
        Ok(parsed)
    }

    fn take_parsed(&mut self, head: &str, root: &Node) {
        let start = |at: usize| head[..at].rfind('\n').map_or(0, |before| before + 1);
        let members = root.members();
        let plain = members.iter().all(|each| start(each.at) == each.at)
            && members.is_sorted_by_key(|each| each.at);
        for (index, member) in members.iter().enumerate() {
            let mut field = self.field(&member.key, member.value.to_value());
            if plain {
                let from = if index == 0 { 0 } else { member.at };
                field.source = head
                    [from..members.get(index + 1).map_or(head.len(), |next| next.at)]
                    .to_owned();
            }
            self.fields.push(field);
        }
    }

    /// Takes each line that starts with a key, with those below it, as YAML if it is and else as text.
    fn take_lines(&mut self, head: &str) {
        let mut chunks: Vec<(&str, String)> = Vec::new();
        for line in head.split_inclusive('\n') {
            let key = line.split_once(':').filter(|(key, rest)| {
                crate::text::is_word(key, "-_", 64) && !rest.starts_with("//")
            });
            match (key, chunks.last_mut()) {
                (Some((key, _)), _) => chunks.push((key, line.to_owned())),
                (None, Some((_, chunk))) => chunk.push_str(line),
                (None, None) => {}
            }
        }
        self.repairs.push("quoted values that aren't valid YAML".to_owned());
        for (key, source) in chunks {
            let parsed =
                Format::Yaml.parse(&source).ok().flatten().filter(|root| root.members().len() == 1);
            let field = match parsed.and_then(|root| root.get(key).map(Node::to_value)) {
                Some(value) => Field { key: key.to_owned(), value, source },
                None => self.field(key, as_typed(&source).into()),
            };
            self.fields.push(field);
        }
    }

    fn field(&self, key: &str, value: Value) -> Field {
        let name = if crate::text::is_word(key, "-_", 64) { key.to_owned() } else { quote(key) };
        let text = value.as_str().map_or_else(|| crate::files::sorted(&value).to_string(), quote);
        Field { key: key.to_owned(), source: format!("{name}: {text}{}", self.newline), value }
    }

    /// A field that is meant as text, even where YAML reads it as a number or a list.
    pub fn text(&self, key: &str) -> Option<String> {
        let field = self.fields.iter().find(|field| field.key == key)?;
        let text = match &field.value {
            Value::Null => return None,
            Value::String(text) => text.trim().to_owned(),
            _ => as_typed(&field.source),
        };
        Some(text).filter(|text| !text.is_empty())
    }

    /// Every field, as an object.
    pub(crate) fn to_value(&self) -> Value {
        self.fields.iter().map(|field| (field.key.clone(), field.value.clone())).collect()
    }

    /// Makes a field this text for every YAML parser. `what` names the repair, if one is needed.
    pub fn set(&mut self, key: &str, text: &str, what: &str) {
        let new = self.field(key, text.into());
        // To YAML 1.1 these, and many texts that start with a digit, are no text.
        let ambiguous = ["y", "n", "yes", "no", "on", "off"].contains(&text)
            || (text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(' '));
        match self.fields.iter_mut().find(|field| field.key == key) {
            Some(old)
                if old.value.as_str().map(str::trim) == Some(text)
                    && (!ambiguous || old.source.contains(['"', '\''])) =>
            {
                return;
            }
            Some(old) => *old = new,
            None => self.fields.insert(0, new),
        }
        self.repairs.push(what.to_owned());
    }

    /// Gives a field another key, or drops it if that key is there already.
    pub fn rename(&mut self, from: &str, to: &str) {
        let Some(index) = self.fields.iter().position(|field| field.key == from) else { return };
        let old = self.fields.remove(index);
        if self.fields.iter().all(|field| field.key != to) {
            self.fields.insert(index, self.field(to, old.value));
        }
        self.repairs.push(format!("renamed `{from}` to `{to}`"));
    }

    /// What follows the frontmatter.
    pub fn body(&self) -> &'a str {
        self.body
    }

    /// What was mended or changed. If nothing was, the original bytes serve.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// The whole file. If the fields' own lines don't stand together, as when one held an anchor
    /// that another needs, each is written anew.
    pub fn to_text(&self) -> String {
        let mut head: String = self.fields.iter().map(|field| field.source.as_str()).collect();
        let meant: Value =
            self.fields.iter().map(|field| (field.key.clone(), field.value.clone())).collect();
        if Format::Yaml.parse(&head).ok().flatten().map(|root| root.to_value()) != Some(meant) {
            head = self
                .fields
                .iter()
                .map(|field| self.field(&field.key, field.value.clone()).source)
                .collect();
        }
        format!("---{0}{head}---{0}{1}", self.newline, self.body)
    }
}

/// What follows a field's key, on one line and without the quotes around it.
fn as_typed(source: &str) -> String {
    let lines = source.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" ");
    let text = lines
        .split_once(':')
        .unwrap_or_default()
        .1
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let inside =
        ['"', '\''].into_iter().find_map(|mark| text.strip_prefix(mark)?.strip_suffix(mark));
    inside.unwrap_or(&text).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frontmatter_as_people_write_it_becomes_valid_yaml_with_the_same_meaning() {
        for (head, description) in [
            ("\u{feff}---\r\nname: a\r\ndescription: Use it\r\n---\r\n", "Use it"),
            ("\n\n--- \nname: a\ndescription: Use it\n---\n", "Use it"),
            (
                "---\nname: a\ndescription: Use when: x\n  and: y\nlicense: MIT\n---\n",
                "Use when: x and: y",
            ),
            ("---\nname: a\ndescription: \"say \"hi\"\"\n---\n", "say \"hi\""),
            ("---\nname: a\ndescription: [beta] Use it\n---\n", "[beta] Use it"),
            ("---\nname: a\ndescription: old\ndescription: new\n---\n", "new"),
            ("---\nname:a\ndescription:Use it\n---\n", "Use it"),
        ] {
            let file = format!("{head}\r\nbody: ---\n");
            let read = Frontmatter::parse(file.as_bytes()).unwrap();
            let written = read.to_text();
            let again = Frontmatter::parse(written.as_bytes()).unwrap();
            assert!(!read.repairs().is_empty() && again.repairs().is_empty(), "{head}");
            assert_eq!(again.text("name").unwrap(), "a");
            assert_eq!(again.text("description").unwrap(), description);
            assert_eq!(again.body(), "\r\nbody: ---\n");
        }
    }

    #[test]
    fn setting_one_field_keeps_the_bytes_of_the_others() {
        let file =
            "---\n# why\ndescription: >\n  Long\n  text\nname: 123\nmetadata:\n  v: 1.10\n---\nx";
        let mut read = Frontmatter::parse(file.as_bytes()).unwrap();
        read.set("description", "Long text", "same");
        read.set("name", "123", "quoted");
        assert_eq!(read.repairs(), ["quoted"]);
        assert_eq!(read.to_text(), file.replace("123", "\"123\""));
    }
}
