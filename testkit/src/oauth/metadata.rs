//! What the server and its provider publish.

use std::io;

use serde_json::{Value, json};

use super::{Grant, Quirk};
use crate::http::{Reply, respond, respond_json};

/// The text of the first quirk of this kind.
macro_rules! text_of {
    ($grant:expr, $kind:path) => {
        $grant.quirks.iter().find_map(|quirk| match quirk {
            $kind(text) => Some(*text),
            _ => None,
        })
    };
}
pub(super) use text_of;

impl Grant {
    pub(super) fn publish(&self, origin: &str, path: &str, reply: Reply<'_>) -> io::Result<()> {
        let usual = "/.well-known/oauth-authorization-server";
        if path == text_of!(self, Quirk::MetadataAt).unwrap_or(usual) {
            return respond_json(reply, 200, &self.provider_metadata(origin));
        }
        if path == self.resource_metadata_path() && !self.has(Quirk::NoResourceMetadata) {
            return respond_json(reply, 200, &self.resource_metadata(origin));
        }
        if self.has(Quirk::RedirectsMetadataAway) {
            return respond(reply, 302, &["Location: https://www.provider.example/"], "");
        }
        respond(reply, 404, &[], "")
    }

    pub(super) fn challenge(&self, origin: &str) -> String {
        if self.has(Quirk::BareChallenge) {
            return "WWW-Authenticate: Bearer".to_owned();
        }
        let path = self.resource_metadata_path();
        format!("WWW-Authenticate: Bearer resource_metadata=\"{origin}{path}\"")
    }

    pub(super) fn resource(&self, origin: &str) -> String {
        format!("{origin}{}", text_of!(self, Quirk::ResourcePath).unwrap_or("/mcp"))
    }

    pub(super) fn stated_issuer(&self, origin: &str) -> String {
        format!("{origin}{}", text_of!(self, Quirk::StatedIssuerPath).unwrap_or_default())
    }

    fn resource_metadata_path(&self) -> &'static str {
        if self.has(Quirk::ChallengesOnlyPost) {
            "/about"
        } else {
            "/.well-known/oauth-protected-resource"
        }
    }

    fn resource_metadata(&self, origin: &str) -> Value {
        let issuer_path = text_of!(self, Quirk::NamedIssuerPath).unwrap_or_default();
        json!({
            "resource": self.resource(origin),
            "authorization_servers": [format!("{origin}{issuer_path}")],
            "scopes_supported": ["read"],
        })
    }

    fn provider_metadata(&self, origin: &str) -> Value {
        let token_origin = text_of!(self, Quirk::TokenOrigin).unwrap_or(origin);
        let mut metadata = json!({
            "issuer": self.stated_issuer(origin),
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "authorization_endpoint": format!("{origin}/authorize"),
            "registration_endpoint": format!("{origin}/register"),
            "token_endpoint": format!("{token_origin}/token"),
            "revocation_endpoint": format!("{origin}/revoke"),
        });
        for quirk in &self.quirks {
            let (field, value) = match quirk {
                Quirk::PageOnAnotherOrigin => {
                    let page = format!("{origin}/authorize").replace("127.0.0.1", "localhost");
                    ("authorization_endpoint", json!(page))
                }
                Quirk::UnlistedPkce => ("code_challenge_methods_supported", Value::Null),
                Quirk::PlainPkceOnly => ("code_challenge_methods_supported", json!(["plain"])),
                Quirk::NoRevocation => ("revocation_endpoint", Value::Null),
                Quirk::NoRegistration => ("registration_endpoint", Value::Null),
                Quirk::PromisesIss => {
                    ("authorization_response_iss_parameter_supported", json!(true))
                }
                Quirk::RefreshOnlyWith("scope", scope) => ("scopes_supported", json!([scope])),
                _ => continue,
            };
            metadata[field] = value;
        }
        metadata
    }
}
