//! The YAML at the top of a SKILL.md, read as its author meant it and written so that the
//! strictest program reads the same.

use std::collections::HashSet;

use serde_json::Value;

use crate::diagnostic::Invalid;
use crate::files::sorted;
use crate::format::edit::quote;
use crate::format::syntax::{self, Format, Member, Node, Style};
use crate::text::is_word;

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
    /// The field's lines, with the comments that follow it.
    source: String,
}

/// A file, cut at the two lines of dashes.
struct Sections<'a> {
    head: &'a str,
    body: &'a str,
    newline: &'static str,
    /// Whether the file starts with the first `---`, and both stand alone on their lines.
    is_tidy: bool,
}

impl<'a> Sections<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let is_rule = |line: &str| line.trim_end() == "---";
        let mut lines = text.trim_start().split_inclusive('\n');
        let opening = lines.next().filter(|line| is_rule(line))?;
        let length: usize = lines.take_while(|line| !is_rule(line)).map(str::len).sum();
        let (head, rest) = text.trim_start()[opening.len()..].split_at(length);
        if rest.is_empty() || head.len() > MAX_BYTES {
            return None;
        }
        let (closing, body) = rest.split_once('\n').unwrap_or((rest, ""));
        let newline = if opening.ends_with("\r\n") { "\r\n" } else { "\n" };
        let is_tidy =
            text.starts_with(&format!("---{newline}")) && closing.trim_end_matches('\r') == "---";
        Some(Self { head, body, newline, is_tidy })
    }
}

impl<'a> Frontmatter<'a> {
    /// Reads a file, and repairs what makes a strict parser fail: a byte-order mark, lines before
    /// the first `---`, a repeated key, and an unquoted value such as `Use when: x`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let (text, has_byte_order_mark) = syntax::decode(bytes)
            .map_err(|_| Invalid::new("it is not UTF-8", "save it as UTF-8"))?;
        let Some(Sections { head, body, newline, is_tidy }) = Sections::of(text) else {
            let help =
                "start it with `---`, `name: ...`, `description: ...` and `---`, each on a line";
            return Err(Invalid::new("it has no frontmatter", help));
        };
        let mut parsed = Self { fields: Vec::new(), body, newline, repairs: Vec::new() };
        if has_byte_order_mark || !is_tidy {
            parsed.repairs.push("dropped a byte-order mark or blanks around `---`".to_owned());
        }
        match Format::Yaml.parse(head) {
            Ok(Some(root)) if !root.members().is_empty() => parsed.take_parsed(head, &root),
            Err(error) if error.too_large => {
                let message = format!("its frontmatter is refused: {}", error.message);
                return Err(Invalid::new(message, "simplify it"));
            }
            _ => parsed.take_lines(head),
        }
        parsed.drop_repeated_keys();
        parsed.quote_misread_values();
        Ok(parsed)
    }

    /// Takes the fields of valid YAML. They keep their own text if each starts a line.
    fn take_parsed(&mut self, head: &str, root: &Node) {
        let members = root.members();
        let starts_line = |member: &Member| member.at == 0 || head[..member.at].ends_with('\n');
        let keeps_text = root.style() == Some(Style::Block)
            && members.iter().all(starts_line)
            && members.is_sorted_by_key(|member| member.at);
        for (index, member) in members.iter().enumerate() {
            let value = member.value.to_value();
            let field = if keeps_text {
                let start = if index == 0 { 0 } else { member.at };
                let end = members.get(index + 1).map_or(head.len(), |next| next.at);
                Field { key: member.key.to_string(), value, source: head[start..end].to_owned() }
            } else {
                self.field(&member.key, value)
            };
            self.fields.push(field);
        }
    }

    /// Quotes each text that a program would cut short: at `#word`, which YAML takes for a comment,
    /// or at `---`.
    fn quote_misread_values(&mut self) {
        for index in 0..self.fields.len() {
            let Field { key, value, source } = &self.fields[index];
            // In a list of tools, `#Bash` is a tool that its author has taken out.
            let is_prose = !key.to_lowercase().ends_with("tools") && key != "model";
            let meant = match cut_at_hash(source, value).filter(|_| is_prose) {
                Some(whole) => whole.into(),
                None if source.contains("---") => value.clone(),
                None => continue,
            };
            let repair = format!("quoted its `{key}`, which a program would cut short");
            self.fields[index] = self.field(key, meant);
            self.repairs.push(repair);
        }
    }

    /// Of a repeated key, the last stays.
    fn drop_repeated_keys(&mut self) {
        let count = self.fields.len();
        let mut seen = HashSet::new();
        self.fields.reverse();
        self.fields.retain(|field| seen.insert(field.key.clone()));
        self.fields.reverse();
        if self.fields.len() < count {
            self.repairs.push("dropped a repeated key".to_owned());
        }
    }

    /// Takes each line that starts with a key, with those below it, as YAML if it is and else as
    /// text.
    fn take_lines(&mut self, head: &str) {
        let mut chunks: Vec<(&str, String)> = Vec::new();
        for line in head.split_inclusive('\n') {
            let key = line
                .split_once(':')
                .filter(|(key, rest)| is_word(key, "-_", 64) && !rest.starts_with("//"));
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

    /// A field as every YAML parser reads it.
    fn field(&self, key: &str, value: Value) -> Field {
        let name = if is_word(key, "-_", 64) { key.to_owned() } else { quote(key) };
        let text = on_one_line(&value);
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

    /// A field as YAML reads it.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields.iter().find(|field| field.key == key).map(|field| &field.value)
    }

    /// Whether a field is meant as `true`, in any spelling.
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            *value == true || value.as_str().and_then(as_boolean) == Some(true)
        })
    }

    /// Every field's key.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.key.as_str())
    }

    /// Drops a field. `what` names the repair, if there was one.
    pub fn remove(&mut self, key: &str, what: &str) {
        if self.get(key).is_some() {
            self.fields.retain(|field| field.key != key);
            self.repairs.push(what.to_owned());
        }
    }

    /// Makes a field that is meant as a boolean, such as `yes` or `"true"`, one for every parser.
    pub fn make_boolean(&mut self, key: &str) {
        let Some(index) = self.fields.iter().position(|field| field.key == key) else { return };
        let Some(meant) = self.fields[index].value.as_str().and_then(as_boolean) else { return };
        self.fields[index] = self.field(key, meant.into());
        self.repairs.push(format!("made its `{key}` a boolean"));
    }

    /// Every field, as an object.
    pub(crate) fn to_value(&self) -> Value {
        self.fields.iter().map(|field| (field.key.clone(), field.value.clone())).collect()
    }

    /// Makes a field this text for every YAML parser. `what` names the repair, if one is needed.
    pub fn set(&mut self, key: &str, text: &str, what: &str) {
        // To YAML 1.1 these, and many texts that start with a digit, are no text.
        let needs_quotes = ["y", "n", "yes", "no", "on", "off"].contains(&text)
            || (text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(' '));
        let is_right = |old: &Field| {
            let has_quotes = old.source.contains(['"', '\'']);
            old.value.as_str().map(str::trim) == Some(text) && (has_quotes || !needs_quotes)
        };
        match self.fields.iter().position(|field| field.key == key) {
            Some(old) if is_right(&self.fields[old]) => return,
            Some(old) => self.fields[old] = self.field(key, text.into()),
            None => self.fields.insert(0, self.field(key, text.into())),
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

    /// What was repaired or changed. If nothing was, the original bytes serve.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// The whole file. If the fields' own lines don't stand together, as when one held an anchor
    /// that another needs, each is written anew.
    pub fn to_text(&self) -> String {
        let mut head: String = self.fields.iter().map(|field| field.source.as_str()).collect();
        let read_back = Format::Yaml.parse(&head).ok().flatten().map(|root| root.to_value());
        if read_back != Some(self.to_value()) {
            let anew = |field: &Field| self.field(&field.key, field.value.clone()).source;
            head = self.fields.iter().map(anew).collect();
        }
        let Self { newline, body, .. } = self;
        format!("---{newline}{head}---{newline}{body}")
    }
}

fn as_boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The whole of an unquoted value that holds `#word`. A `#` with a space after it starts a comment.
fn cut_at_hash(source: &str, value: &Value) -> Option<String> {
    let (_key, typed) = source.lines().next()?.split_once(':')?;
    let (before, after) = typed.split_once(" #")?;
    let is_word = after.starts_with(|c: char| !c.is_whitespace() && c != '#');
    let is_plain_text = value.as_str().unwrap_or_default() == before.trim();
    let is_scalar = value.is_string() || value.is_null();
    (is_word && is_plain_text && is_scalar).then(|| as_typed(source))
}

/// A Markdown file with these fields in its frontmatter, in this order. A `null` one is left out.
pub fn with_frontmatter(fields: &[(&str, Value)], body: &str) -> String {
    let given = fields.iter().filter(|(_, value)| !value.is_null());
    let head: String =
        given.map(|(key, value)| format!("{key}: {}\n", on_one_line(value))).collect();
    let end = if body.ends_with('\n') { "" } else { "\n" };
    format!("---\n{head}---\n\n{body}{end}")
}

/// A value as every YAML parser reads it. Some programs end the frontmatter at the first `---`,
/// wherever it stands.
fn on_one_line(value: &Value) -> String {
    value.as_str().map_or_else(|| sorted(value).to_string(), quote).replace("---", "-\\u002d-")
}

/// What follows a field's key, on one line and without the quotes around it.
fn as_typed(source: &str) -> String {
    let lines = source.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" ");
    let (_key, value) = lines.split_once(':').unwrap_or_default();
    let text = value.split_whitespace().collect::<Vec<_>>().join(" ");
    let unquoted = |mark| text.strip_prefix(mark)?.strip_suffix(mark);
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(&text).to_owned()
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
            (
                "---\nname: a # why\ndescription: Post to #launches now\n---\n",
                "Post to #launches now",
            ),
            ("---\nname: a\ndescription: #1 way\n---\n", "#1 way"),
            ("---\nname: a\ndescription: a --- b\n---\n", "a --- b"),
        ] {
            let file = format!("{head}\r\nbody: ---\n");
            let read = Frontmatter::parse(file.as_bytes()).unwrap();
            let written = read.to_text();
            let again = Frontmatter::parse(written.as_bytes()).unwrap();
            assert!(!read.repairs().is_empty(), "{head}");
            assert!(again.repairs().is_empty(), "{head}");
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
