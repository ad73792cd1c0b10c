//! A server's `oauth`.

use std::collections::BTreeMap;

use super::platform::take_reserved;
use super::{ReadMode, either_key};
use crate::agent::{OAuthSettings, RelaxedChecks};
use crate::document::reader::{At, Fields, Reader};
use crate::net::HttpUrl;

/// The parameters that a sign-in sets itself, and that its safety rests on.
const OWN_PARAMETERS: [&str; 8] = [
    "response_type",
    "client_id",
    "redirect_uri",
    "scope",
    "state",
    "code_challenge",
    "code_challenge_method",
    "resource",
];

pub(super) fn read(reader: &mut Reader, at: &At<'_>, mode: ReadMode) -> Option<OAuthSettings> {
    // OpenCode's `false` asks for no sign-in, and other programs have other forms.
    if at.as_boolean() == Some(false) || (!mode.is_strict() && !at.is_object()) {
        return None;
    }
    let mut fields = reader.fields(at)?;
    let ours = fields.take("client_id");
    let pasted = fields.take_unlisted("clientId");
    let client_id = either_key(reader, ours, pasted);
    let client_id = client_id.and_then(|at| reader.scalar(&at)).map(str::to_owned);
    // The port that a program would take a sign-in's answer on. The gateway has its own.
    fields.take_unlisted("callbackPort");
    let scopes = read_scopes(reader, fields.take("scopes"));
    let issuer = fields.take("issuer").and_then(|at| read_issuer(reader, &at));
    let parameters = take_trusted(reader, &mut fields, "parameters", mode);
    let parameters = read_parameters(reader, parameters);
    let relax = take_trusted(reader, &mut fields, "relax", mode);
    let relax = relax.and_then(|at| read_relaxed_checks(reader, &at)).unwrap_or_default();
    mode.finish(reader, fields);
    Some(OAuthSettings { client_id, scopes, issuer, parameters, relax })
}

/// The value of a key that an administrator may set, and a user in their own `mcp.json`.
fn take_trusted<'a>(
    reader: &mut Reader,
    fields: &mut Fields<'a>,
    key: &str,
    mode: ReadMode,
) -> Option<At<'a>> {
    match mode {
        ReadMode::Foreign => fields.take_unlisted(key),
        _ => take_reserved(reader, fields, key, mode),
    }
}

/// Reads a list of OAuth scopes (RFC 6749, section 3.3).
pub fn read_scopes(reader: &mut Reader, list: Option<At<'_>>) -> Vec<String> {
    reader.each(list, |reader, at| {
        let scope = reader.text(at)?;
        let is_allowed = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\\');
        if scope.is_empty() || !scope.chars().all(is_allowed) {
            reader.invalid(
                &at.pointer,
                "this is not one OAuth scope",
                "list each scope on its own",
            );
        }
        Some(scope.to_owned())
    })
}

/// An issuer is a URL that is compared as text, so it is kept as it is written.
fn read_issuer(reader: &mut Reader, at: &At<'_>) -> Option<String> {
    let issuer = reader.text(at)?;
    if issuer.parse::<HttpUrl>().is_err() {
        reader.invalid(
            &at.pointer,
            "this is no issuer",
            "write the provider's URL, from `https://`",
        );
        return None;
    }
    Some(issuer.to_owned())
}

fn read_parameters(reader: &mut Reader, map: Option<At<'_>>) -> BTreeMap<String, String> {
    let mut parameters = BTreeMap::new();
    for (name, at) in reader.entries_of(map) {
        if OWN_PARAMETERS.contains(&name) {
            reader.invalid(&at.pointer, format!("the sign-in sets `{name}` itself"), "remove it");
        } else if let Some(value) = reader.scalar(&at) {
            parameters.insert(name.to_owned(), value.to_owned());
        }
    }
    parameters
}

fn read_relaxed_checks(reader: &mut Reader, at: &At<'_>) -> Option<RelaxedChecks> {
    let mut fields = reader.fields(at)?;
    let stated_issuer = fields.take("stated_issuer").and_then(|at| read_issuer(reader, &at));
    let mut switch = |key| fields.take(key).and_then(|at| reader.boolean(&at)).unwrap_or(false);
    let checks = RelaxedChecks {
        stated_issuer,
        missing_iss: switch("missing_iss"),
        unlisted_pkce: switch("unlisted_pkce"),
        omit_resource: switch("omit_resource"),
    };
    fields.deny_unknown(reader);
    Some(checks)
}
