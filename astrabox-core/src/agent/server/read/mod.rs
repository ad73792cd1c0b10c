//! Reading a server, in our spelling or in one pasted from another program's docs.

mod oauth;
mod platform;
mod timeouts;
mod tools;
mod transport;
mod values;

use super::{McpServer, Origin, OriginKind, ServerName};
use crate::agent::Trust;
use crate::document::reader::{At, Fields, Reader};
pub use oauth::read_scopes;
pub(crate) use values::read_variable;

/// What kind of file a server is read from, which decides what it may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// An Agent or a catalog. Unknown keys and typed credentials are refused, and only an
    /// administrator may set the reserved fields.
    Strict(Trust),
    /// A user's `mcp.json`, which other programs read too. It may hold a credential, and the keys
    /// of those programs are theirs alone.
    Foreign,
    /// A plugin's file. It may hold a credential, and each program's keys have their meaning, but
    /// it approves no tool.
    Plugin,
}

/// Keys in pasted snippets that only label a server.
const LABELS: [&str; 5] = ["description", "name", "source", "gallery", "version"];

impl McpServer {
    /// Reads one entry of a map of servers. Whatever is faulty is reported and left out, so that
    /// the rest still gets the later checks.
    #[doc(hidden)]
    pub fn read(reader: &mut Reader, name: &str, at: &At<'_>, mode: ReadMode) -> Option<Self> {
        let server = Self::read_shape(reader, name, at, mode)?;
        if mode.is_strict() {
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
        mode: ReadMode,
    ) -> Option<Self> {
        let name = match ServerName::nearest(name) {
            Some(nearest) if !mode.is_strict() => Some(nearest),
            _ => reader.check(&at.pointer, name.parse()),
        };
        let mut fields = reader.fields(at)?;
        let mut origin = Origin::new(OriginKind::Own, at.pointer.clone());
        let transport = transport::read(reader, &mut fields, mode, &mut origin);
        let timeout_ms = timeouts::for_calls(reader, &mut fields, mode);
        let connect_timeout_ms = timeouts::for_starting(reader, &mut fields, mode);
        let tools = tools::filter(reader, &mut fields, mode);
        let approval = tools::approval(reader, &mut fields, mode);
        let platform = platform::read(reader, &mut fields, transport.as_ref(), mode);
        for label in LABELS {
            fields.take_unlisted(label);
        }
        fields.take_unlisted_if_empty("settings");
        mode.finish(reader, fields);
        Some(Self {
            name: name?,
            origin,
            transport: transport?,
            timeout_ms,
            connect_timeout_ms,
            tools,
            approval,
            platform,
        })
    }
}

impl ReadMode {
    fn is_strict(self) -> bool {
        matches!(self, Self::Strict(_))
    }

    /// The value of a key that another program has, under any of its spellings.
    fn take_pasted<'a>(
        self,
        reader: &mut Reader,
        fields: &mut Fields<'a>,
        keys: &[&str],
    ) -> Option<At<'a>> {
        if self == Self::Foreign { None } else { fields.take_one_of(reader, keys) }
    }

    /// Ends an object whose known keys are taken.
    fn finish(self, reader: &mut Reader, fields: Fields<'_>) {
        if self.is_strict() {
            fields.deny_unknown(reader);
        }
    }
}

/// Refuses keys that belong to the other transport than the one that `given` selects.
fn refuse_unused<const N: usize>(
    reader: &mut Reader,
    unused: [Option<At<'_>>; N],
    given: &str,
    mode: ReadMode,
) {
    if !mode.is_strict() {
        return;
    }
    for at in unused.into_iter().flatten().filter(|at| !at.is_empty()) {
        let message = format!("this has no effect on a server with `{given}`");
        reader.invalid(&at.pointer, message, "remove it");
    }
}

/// The one value that two keys for the same thing give.
fn either<T>(reader: &mut Reader, ours: Option<T>, pasted: Option<(T, At<'_>)>) -> Option<T> {
    let Some((value, at)) = pasted else { return ours };
    if ours.is_some() {
        reader.invalid(&at.pointer, "another key already says this", "keep one of the two");
    }
    ours.or(Some(value))
}

/// The one of two keys for the same thing that is given.
fn either_key<'a>(
    reader: &mut Reader,
    ours: Option<At<'a>>,
    pasted: Option<At<'a>>,
) -> Option<At<'a>> {
    either(reader, ours, pasted.map(|at| (at.clone(), at)))
}
