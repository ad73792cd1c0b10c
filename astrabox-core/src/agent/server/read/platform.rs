//! The fields of a server that no program sees.

use super::{ReadMode, either, oauth, refuse_unused};
use crate::agent::{PlatformFields, Transport, Trust};
use crate::diagnostic::{Code, Diagnostic};
use crate::document::reader::{At, Fields, Reader};
use crate::limits;
use crate::net::HostEntry;

pub(super) fn read(
    reader: &mut Reader,
    fields: &mut Fields<'_>,
    transport: Option<&Transport>,
    mode: ReadMode,
) -> PlatformFields {
    let disabled = fields.take("disabled").and_then(|at| reader.boolean(&at));
    let enabled = mode.take_pasted(reader, fields, &["enabled"]);
    let not_enabled = enabled.and_then(|at| Some((!reader.boolean(&at)?, at)));
    let disabled = either(reader, disabled, not_enabled);
    let oauth = fields.take("oauth").and_then(|at| oauth::read(reader, &at, mode));
    let provider = take_reserved(reader, fields, "provider", mode);
    let target = take_reserved(reader, fields, "credential_target_url", mode);
    PlatformFields {
        disabled: disabled.unwrap_or(false),
        hosts: hosts(reader, fields.take("hosts"), transport, mode),
        oauth,
        provider: provider.and_then(|at| reader.text(&at)).map(str::to_owned),
        credential_target_url: target.and_then(|at| reader.parse(&at)),
    }
}

/// The hosts of a command. Only an Agent or a catalog can open any.
fn hosts(
    reader: &mut Reader,
    list: Option<At<'_>>,
    transport: Option<&Transport>,
    mode: ReadMode,
) -> Option<Vec<HostEntry>> {
    let is_remote = transport.is_some_and(|transport| transport.remote().is_some());
    if is_remote || !mode.is_strict() {
        refuse_unused(reader, [list], "url", mode);
        return None;
    }
    let list = reader.within(list, limits::HOSTS)?;
    reader.unless_faulty(|reader| Some(reader.each(Some(list), Reader::parse)))
}

/// The value of a key that only an administrator may set.
pub(super) fn take_reserved<'a>(
    reader: &mut Reader,
    fields: &mut Fields<'a>,
    key: &str,
    mode: ReadMode,
) -> Option<At<'a>> {
    let at = fields.take_unlisted(key)?;
    match mode {
        ReadMode::Strict(Trust::Administrator) => Some(at),
        ReadMode::Strict(Trust::Untrusted) => {
            let message = format!("only an administrator's server may set `{key}`");
            let help = "remove it, or select the server from the catalog";
            let problem =
                Diagnostic::error(Code::AgentMcpFieldReserved, &at.pointer, message, help);
            reader.report(problem);
            None
        }
        ReadMode::Foreign | ReadMode::Plugin => None,
    }
}
