//! A server's values: text with references to secrets and to the sandbox's variables.

use std::fmt;
use std::str::FromStr;

use crate::text::{is_word, string_type, text_type};
use crate::{Digest, HttpUrl, Invalid};

/// Text in which `{{secret:NAME}}`, `${NAME}` and `${NAME:-default}` are references. All else is
/// literal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Part>);

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Literal text.
    Text(String),
    /// A variable of the sandbox.
    Variable(Variable),
    /// A secret of the vault.
    Secret(SecretName),
}

/// A reference to a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// ASCII letters, digits and `_`.
    pub name: String,
    /// What stands in when it is unset. It holds none of `$`, `{`, `}` and `\`.
    pub default: Option<String>,
}

/// The name of a secret in the vault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SecretName(String);

impl SecretName {
    /// What a home holds in the secret's place. It derives from the name alone and grants nothing.
    /// It needs no escaping in a URL, a header or any program's configuration.
    pub fn placeholder(&self) -> String {
        format!("astrabox-secret-{:.32}", Digest::of_parts(["placeholder", &self.0]))
    }
}

impl FromStr for SecretName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        is_word(text, "-_.", 128).then(|| Self(text.to_owned())).ok_or_else(|| {
            let help =
                "write `{{secret:NAME}}`, with letters, digits, `-`, `_` and `.` in the name";
            Invalid::new("this is not a secret's name", help)
        })
    }
}

impl Template {
    /// Text with no reference in it, whatever it looks like.
    pub fn literal(text: impl Into<String>) -> Self {
        Self::from_iter([Part::Text(text.into())])
    }

    /// The pieces. Two texts never follow each other.
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// The text, if there is no reference in it.
    pub fn as_literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The secrets that it refers to.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        self.0
            .iter()
            .filter_map(|part| if let Part::Secret(name) = part { Some(name) } else { None })
    }

    /// The variables that it refers to.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0
            .iter()
            .filter_map(|part| if let Part::Variable(each) = part { Some(each) } else { None })
    }

    /// The text with each piece as `write` spells it.
    pub fn render<E>(&self, write: impl FnMut(&Part) -> Result<String, E>) -> Result<String, E> {
        self.0.iter().map(write).collect()
    }

    /// The text with each secret as its placeholder, and each variable as `lookup` or its default
    /// gives it. Fails with the variable that has neither.
    pub fn expand(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Result<String, Variable> {
        self.render(|part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Secret(name) => Ok(name.placeholder()),
            Part::Variable(variable) => {
                let value = lookup(&variable.name);
                let value = value.filter(|value| !value.is_empty() || variable.default.is_none());
                value.or_else(|| variable.default.clone()).ok_or_else(|| variable.clone())
            }
        })
    }
}

impl FromIterator<Part> for Template {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        let mut joined = Vec::new();
        for part in parts {
            match (joined.last_mut(), part) {
                (_, Part::Text(text)) if text.is_empty() => {}
                (Some(Part::Text(last)), Part::Text(text)) => last.push_str(&text),
                (_, part) => joined.push(part),
            }
        }
        Self(joined)
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('\0') {
            return Err(Invalid::new("the value holds a NUL character", "remove it"));
        }
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['$', '{']) {
            let (part, after) = match reference(&rest[at..])? {
                Some(found) => found,
                None => (Part::Text(rest[at..=at].to_owned()), &rest[at + 1..]),
            };
            parts.extend([Part::Text(rest[..at].to_owned()), part]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(parts.into_iter().collect())
    }
}

/// The reference that the text starts with, and what follows it.
fn reference(text: &str) -> Result<Option<(Part, &str)>, Invalid> {
    if let Some(rest) = text.strip_prefix("{{").and_then(|t| t.trim_start().strip_prefix("secret:"))
    {
        let (name, after) = rest.split_once("}}").unwrap_or_default();
        return Ok(Some((Part::Secret(name.trim().parse()?), after)));
    }
    let Some(rest) = text.strip_prefix("${") else { return Ok(None) };
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
    let (name, rest) = rest.split_at(end);
    let variable = |default| Part::Variable(Variable { name: name.to_owned(), default });
    if !is_variable_name(name) {
        return Ok(None);
    }
    if let Some(after) = rest.strip_prefix('}') {
        return Ok(Some((variable(None), after)));
    }
    let Some(rest) = rest.strip_prefix(":-") else { return Ok(None) };
    match rest.split_once('}') {
        Some((default, after)) if !default.contains(['$', '{', '\\']) => {
            Ok(Some((variable(Some(default.to_owned())), after)))
        }
        _ => Err(Invalid::new(
            format!("the default of `{name}` isn't closed, or holds `$`, `{{` or `\\`"),
            "programs read those in different ways; write `${NAME:-plain text}`",
        )),
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    is_word(name, "_", 256) && !name.starts_with(|c: char| c.is_ascii_digit())
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(text),
            Part::Variable(variable) => variable.fmt(f),
            Part::Secret(name) => write!(f, "{{{{secret:{name}}}}}"),
        })
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.default {
            None => write!(f, "${{{}}}", self.name),
            Some(default) => write!(f, "${{{}:-{default}}}", self.name),
        }
    }
}

/// A server's URL. Its path and query may hold references; its host can't, so it can be checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlTemplate {
    origin: HttpUrl,
    whole: Template,
}

impl UrlTemplate {
    /// The scheme, host and port.
    pub fn origin(&self) -> &HttpUrl {
        &self.origin
    }

    /// The whole URL.
    pub fn template(&self) -> &Template {
        &self.whole
    }

    /// This URL with some references filled in. Its origin stays the one that was checked.
    pub fn with_template(&self, whole: Template) -> Self {
        Self { origin: self.origin.clone(), whole }
    }

    /// The URL as written, even if a credential is typed into its query. For files that a user
    /// keeps outside any sandbox.
    pub(crate) fn parse_any_query(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let no_scheme = || Invalid::new("this is not an HTTP URL", "start it with `https://`");
        let after_scheme = text.find("://").ok_or_else(no_scheme)? + 3;
        let end = text[after_scheme..].find(['/', '?', '#', '\\']).map(|at| after_scheme + at);
        let (origin, rest) = text.split_at(end.unwrap_or(text.len()));
        if origin.contains(['$', '{']) && !origin.contains('@') {
            let help =
                "write the host out: it is checked against the profile before the sandbox runs";
            return Err(Invalid::new("a URL's scheme, host and port take no reference", help));
        }
        let origin: HttpUrl = origin.parse()?;
        let rest: Template = rest.parse()?;
        let odd = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\\' | '#');
        if rest.to_string().contains(odd) {
            let message = "the URL holds a space, a control character, `\\` or `#`";
            return Err(Invalid::new(message, "percent-encode it, or remove it"));
        }
        let start = Part::Text(origin.as_str().trim_end_matches('/').to_owned());
        Ok(Self { whole: std::iter::once(start).chain(rest.0).collect(), origin })
    }
}

impl Template {
    /// Whether it holds a URL with a password, or with a key in its query, or an `Authorization`
    /// header, that is typed in and not referred to.
    pub fn has_typed_credential(&self) -> bool {
        const NAMES: [&str; 6] =
            ["apikey", "accesskey", "token", "secret", "password", "authorization"];
        let text = self.to_string();
        let typed = |part: &str| part.parse::<Self>().is_ok_and(|part| part.has_typed_word());
        let url = text.split_once("://").unwrap_or_default().1;
        let user = url
            .split(['/', ' '])
            .next()
            .and_then(|authority| authority.rsplit_once('@'))
            .unwrap_or_default()
            .0;
        let password = user
            .split_once("}:")
            .or_else(|| user.split_once(':').filter(|(name, _)| !name.contains('{')));
        let query = url
            .split_once('?')
            .unwrap_or_default()
            .1
            .split(['&', ' '])
            .filter_map(|pair| pair.split_once('='));
        let mut keys =
            query.map(|(name, value)| (name.replace(['-', '_'], "").to_ascii_lowercase(), value));
        let header = text
            .to_ascii_lowercase()
            .find("authorization:")
            .map(|at| text[at + "authorization:".len()..].trim());
        password.is_some_and(|(_, password)| typed(password))
            || keys.any(|(name, value)| {
                (name == "key" || NAMES.iter().any(|each| name.ends_with(each))) && typed(value)
            })
            || header
                .is_some_and(|value| typed(value.split_once(' ').map_or(value, |(_, rest)| rest)))
    }

    /// Whether any letter or digit of the result is typed in, as text or as a default.
    pub(crate) fn has_typed_word(&self) -> bool {
        self.0.iter().any(|part| match part {
            Part::Text(text) | Part::Variable(Variable { default: Some(text), .. }) => {
                text.contains(char::is_alphanumeric)
            }
            _ => false,
        })
    }
}

impl From<HttpUrl> for UrlTemplate {
    fn from(url: HttpUrl) -> Self {
        Self { whole: Template::literal(url.as_str()), origin: url.join("/").unwrap_or(url) }
    }
}

impl FromStr for UrlTemplate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url = Self::parse_any_query(text)?;
        if url.whole.has_typed_credential() {
            let help = "keep it in the vault, and write `{{secret:NAME}}` in its place";
            return Err(Invalid::new("the URL's query holds a credential", help));
        }
        Ok(url)
    }
}

impl fmt::Display for UrlTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt(f)
    }
}

string_type!(SecretName, "The name of a secret in the vault.");
text_type!(Template, "Text that may hold `{{secret:NAME}}`, `${NAME}` and `${NAME:-default}`.");
text_type!(UrlTemplate, "An http or https URL. Its path and query may hold references.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_kinds_of_reference_are_not_text() {
        for text in ["pa$$word", "$HOME", "{env:X}", "${env:X}", "${1}", "!x", "${", "{{x}}", ""] {
            assert_eq!(text.parse::<Template>().unwrap().as_literal(), Some(text));
        }
        let template: Template = "$${A}-${B:-x y}{{{ secret:c }}".parse().unwrap();
        let expanded = template.expand(&|name| (name == "A").then(|| "a".to_owned())).unwrap();
        assert_eq!(expanded, format!("$a-x y{{{}", SecretName("c".into()).placeholder()));
    }

    #[test]
    fn a_broken_reference_is_refused_and_not_taken_for_text() {
        for text in ["{{secret:}}", "{{secret:a b}}", "{{secret:a}", "${A:-${B}}", "${A:-x"] {
            assert!(text.parse::<Template>().is_err(), "{text}");
        }
    }

    #[test]
    fn nothing_in_a_url_can_move_its_host() {
        for text in [
            "https://${H}/x",
            "https://a.io${P}",
            "https://a.io\\@b.io",
            "https:a.io/x",
            "https:///b.io",
        ] {
            assert!(text.parse::<UrlTemplate>().is_err(), "{text}");
        }
        let url: UrlTemplate = "HTTPS://A.io.:443/${P}?token={{secret:t}}".parse().unwrap();
        assert_eq!(url.to_string(), "https://a.io/${P}?token={{secret:t}}");
    }
}
