//! Reading a server, in our spelling or in one pasted from another program's docs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::{
    McpServer, OAuthSettings, Origin, OriginKind, PlatformFields, Remote, ServerName, Stdio,
    ToolFilter, Transport, TransportKind,
};
use crate::agent::{Template, UrlTemplate};
use crate::diagnostic::{Code, Diagnostic};
use crate::document::reader::{At, Fields, Reader};
use crate::net::header_name;
use crate::text::{is_variable_name, is_word};

/// Who wrote a server's definition, which decides what it may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// An Agent's author: no credential typed in, and no reserved field.
    Agent,
    /// An administrator: no credential typed in, since it would reach a home.
    Administrator,
    /// Someone else's file, such as a user's `mcp.json` or a plugin's. It may hold a credential,
    /// and keys of other programs.
    Foreign,
}

const TYPES: &[(&str, TransportKind)] = &[
    ("stdio", TransportKind::Stdio),
    ("http", TransportKind::Http),
    ("sse", TransportKind::Sse),
    ("streamable-http", TransportKind::Http),
    ("streamable_http", TransportKind::Http),
    ("streamableHttp", TransportKind::Http),
    ("streamablehttp", TransportKind::Http),
    ("StreamableHTTP", TransportKind::Http),
];

impl McpServer {
    /// Reads one entry of a map of servers. Whatever is faulty is reported and left out, so that
    /// the rest still gets the later checks.
    pub fn read(reader: &mut Reader, name: &str, at: &At<'_>, author: Author) -> Option<Self> {
        let server = Self::read_shape(reader, name, at, author)?;
        if author != Author::Foreign {
            for problem in server.check_rules() {
                reader.report(problem);
            }
        }
        Some(server)
    }

    /// Like [`read`](Self::read), without the rules that a saved Agent may be older than.
    pub(crate) fn read_shape(
        reader: &mut Reader,
        name: &str,
        at: &At<'_>,
        author: Author,
    ) -> Option<Self> {
        let name = match author {
            Author::Foreign => ServerName::nearest(name).map_or_else(|| name.parse(), Ok),
            _ => name.parse(),
        };
        let name = reader.check(&at.pointer, name);
        let mut fields = reader.fields(at)?;
        let mut origin = Origin::new(OriginKind::Own, at.pointer.clone());
        let transport = transport(reader, &mut fields, author, &mut origin);
        let timeout_ms = fields.take("timeoutMs").and_then(|at| reader.positive(&at));
        let connect_timeout_ms =
            fields.take("connectTimeoutMs").and_then(|at| reader.positive(&at));
        let tools = fields.take("tools").filter(|at| author != Author::Foreign || at.is_object());
        let tools = tools.and_then(|at| self::tools(reader, &at, author)).unwrap_or_default();
        let platform = platform(reader, &mut fields, author);
        close(reader, fields, author);
        Some(Self {
            name: name?,
            origin,
            transport: transport?,
            timeout_ms,
            connect_timeout_ms,
            tools,
            platform,
        })
    }
}

fn close(reader: &mut Reader, fields: Fields<'_>, author: Author) {
    if author != Author::Foreign {
        fields.deny_unknown(reader);
    }
}

fn transport(
    reader: &mut Reader,
    fields: &mut Fields<'_>,
    author: Author,
    origin: &mut Origin,
) -> Option<Transport> {
    let declared =
        fields.take("type").and_then(|at| Some((reader.choice(&at, TYPES)?, at.pointer)));
    let [command, args, env, cwd] = ["command", "args", "env", "cwd"].map(|key| fields.take(key));
    let url = fields.take_any(reader, "url", &["httpUrl", "serverUrl"]);
    let headers = fields.take("headers");
    let kind = match (&command, &url) {
        (Some(_), None) => TransportKind::Stdio,
        (None, Some(_)) => TransportKind::Http,
        (command, _) => {
            let which =
                if command.is_some() { "both `command` and" } else { "neither `command` nor" };
            let help = "give `command` for a local server, or `url` for a remote one";
            reader.invalid(&fields.pointer, format!("the server has {which} `url`"), help);
            return None;
        }
    };
    let local = kind == TransportKind::Stdio;
    let given = if local { "`command`" } else { "`url`" };
    if let Some((declared, at)) =
        declared.as_ref().filter(|(each, _)| (*each == TransportKind::Stdio) != local)
    {
        let message = format!("a server with {given} can't be of type `{declared}`");
        reader.invalid(at, message, format!("write `{kind}`, or leave `type` out"));
    }
    let stray = if local { vec![&headers] } else { vec![&args, &env, &cwd] };
    for at in stray.into_iter().flatten().filter(|_| author != Author::Foreign) {
        reader.invalid(
            &at.pointer,
            format!("this has no effect on a server with {given}"),
            "remove it",
        );
    }
    let Some(url) = url else {
        let command = command.and_then(|at| self::command(reader, &at, author));
        let args = reader.each(args, |reader, at| value(reader, at, author));
        let env = reader.each_entry(env, |reader, name, at| variable(reader, name, at, author));
        let cwd = cwd.and_then(|at| directory(reader, &at, author));
        return Some(Transport::Stdio(Stdio { command: command?, args, env, cwd }));
    };
    let spelled = |key: &&str| url.pointer == fields.pointer.join(key);
    origin.url_key = ["httpUrl", "serverUrl"].into_iter().find(spelled).unwrap_or("url");
    let url = respelled(reader, &url, author)
        .and_then(|text| reader.check(&url.pointer, text.parse::<UrlTemplate>()));
    let headers = self::headers(reader, headers, author);
    let remote = Remote { url: url?, headers };
    Some(match declared {
        Some((TransportKind::Sse, _)) => Transport::Sse(remote),
        _ => Transport::Http(remote),
    })
}

/// A value in our spelling. VS Code and Cursor write a variable as `${env:NAME}`.
fn respelled<'a>(reader: &mut Reader, at: &At<'a>, author: Author) -> Option<Cow<'a, str>> {
    let text = reader.template_text(at)?;
    if author != Author::Foreign {
        return Some(text.into());
    } else if text.contains("${input:") {
        reader.invalid(
            &at.pointer,
            "`${input:...}` asks for a value that only an editor can",
            "write `${NAME}`, and set that variable",
        );
    }
    Some(text.replace("${env:", "${").into())
}

fn value(reader: &mut Reader, at: &At<'_>, author: Author) -> Option<Template> {
    let text = respelled(reader, at, author)?;
    reader.check(&at.pointer, text.parse())
}

fn command(reader: &mut Reader, at: &At<'_>, author: Author) -> Option<Template> {
    let text = reader.text(at)?;
    let first_word = text.split_once(' ').map(|(first, _)| first);
    let last_name = text.rsplit(['/', '}']).next().unwrap_or_default();
    let line = first_word.is_some_and(|word| !word.contains(['/', '\\', '$']))
        || text.contains(" -")
        || text.contains(" /")
        || (author != Author::Foreign && last_name.contains(' '));
    if text.starts_with('~') && author != Author::Foreign {
        reader.invalid(
            &at.pointer,
            "programs don't expand `~` in a command",
            "write the whole path, or start it with `${HOME}`",
        );
        return None;
    } else if text.trim().is_empty() || line {
        let help = "give the executable alone in `command`, and each argument in `args`";
        reader.invalid(&at.pointer, "this is not the name or the path of an executable", help);
        return None;
    }
    value(reader, at, author)
}

fn directory(reader: &mut Reader, at: &At<'_>, author: Author) -> Option<Template> {
    let text = reader.text(at)?;
    if text.is_empty() || (text.starts_with('~') && author != Author::Foreign) {
        let help = "write the whole path, or start it with `${HOME}`";
        reader.invalid(&at.pointer, "the directory is empty or starts with `~`", help);
        return None;
    }
    value(reader, at, author)
}

fn variable(
    reader: &mut Reader,
    name: &str,
    at: &At<'_>,
    author: Author,
) -> Option<(String, Template)> {
    if !is_variable_name(name) {
        let help = "use ASCII letters, digits and `_`, and don't start with a digit";
        reader.invalid(&at.pointer, "this is not the name of a variable", help);
        return None;
    }
    Some((name.to_owned(), value(reader, at, author)?))
}

fn headers(reader: &mut Reader, at: Option<At<'_>>, author: Author) -> BTreeMap<String, Template> {
    let mut seen = BTreeSet::new();
    reader.each_entry(at, |reader, name, at| {
        let lower = reader.check(&at.pointer, header_name(name))?;
        let value: Template = respelled(reader, at, author)
            .and_then(|text| reader.check(&at.pointer, text.trim().parse()))?;
        let (message, help) =
            if value.to_string().contains(|c: char| !c.is_ascii() || (c.is_control() && c != '\t'))
            {
                ("a header's value holds printable ASCII only", "remove or percent-encode the rest")
            } else if !seen.insert(lower) {
                ("the header is given twice, in different letter case", "keep one of them")
            } else {
                return Some((name.to_owned(), value));
            };
        reader.invalid(&at.pointer, message, help);
        None
    })
}

fn tools(reader: &mut Reader, at: &At<'_>, author: Author) -> Option<ToolFilter> {
    let mut fields = reader.fields(at)?;
    let mut names = |at: At<'_>| {
        let at = reader.within(Some(at), crate::limits::TOOL_NAMES)?;
        reader.faultless(|reader| Some(BTreeSet::from_iter(reader.each(Some(at), tool_name))))
    };
    let include = fields.take("include").and_then(&mut names);
    let filter =
        ToolFilter { include, exclude: fields.take("exclude").and_then(names).unwrap_or_default() };
    let empty = match author {
        Author::Foreign => filter.include.as_ref().is_some_and(BTreeSet::is_empty),
        _ => filter.only().is_some_and(|only| only.is_empty()),
    };
    if empty {
        let message = "no tool is left to include, which programs read in opposite ways";
        let help = "leave `include` out to get every tool, or set `disabled` to get none";
        reader.invalid(&at.pointer.join("include"), message, help);
    }
    close(reader, fields, author);
    Some(filter)
}

fn tool_name(reader: &mut Reader, at: &At<'_>) -> Option<String> {
    let name = reader.text(at)?;
    if !is_word(name, "-_./:", 128) {
        let help =
            "write the name exactly as the server lists it; patterns such as `*` aren't matched";
        reader.invalid(&at.pointer, "this is not the name of a tool", help);
    }
    Some(name.to_owned())
}

fn platform(reader: &mut Reader, fields: &mut Fields<'_>, author: Author) -> PlatformFields {
    let disabled = fields.take("disabled").and_then(|at| reader.boolean(&at)).unwrap_or(false);
    let oauth = fields.take("oauth").filter(|at| author != Author::Foreign || at.is_object());
    let oauth = oauth.and_then(|at| {
        let mut fields = reader.fields(&at)?;
        let client_id =
            fields.take("client_id").and_then(|at| reader.scalar(&at)).map(str::to_owned);
        let scopes = fields.take("scopes");
        let scopes = OAuthSettings::read_scopes(reader, scopes);
        close(reader, fields, author);
        Some(OAuthSettings { client_id, scopes })
    });
    let [provider, target] = ["provider", "credential_target_url"].map(|key| {
        let at = fields.take_unlisted(key)?;
        if author == Author::Agent {
            let message = format!("only an administrator's server may set `{key}`");
            let help = "remove it, or select the server from the catalog";
            reader.report(Diagnostic::error(
                Code::AgentMcpFieldReserved,
                &at.pointer,
                message,
                help,
            ));
        }
        (author == Author::Administrator).then_some(at)
    });
    PlatformFields {
        disabled,
        oauth,
        provider: provider.and_then(|at| reader.text(&at)).map(str::to_owned),
        credential_target_url: target.and_then(|at| reader.parse(&at)),
    }
}

impl OAuthSettings {
    /// Reads a list of scopes (RFC 6749, section 3.3).
    pub fn read_scopes(reader: &mut Reader, at: Option<At<'_>>) -> Vec<String> {
        reader.each(at, |reader, at| {
            let scope = reader.text(at)?;
            if scope.is_empty()
                || scope.contains(|c: char| !c.is_ascii_graphic() || "\"\\".contains(c))
            {
                reader.invalid(
                    &at.pointer,
                    "this is not one OAuth scope",
                    "list each scope on its own",
                );
            }
            Some(scope.to_owned())
        })
    }
}
