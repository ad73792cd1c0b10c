//! How a person signs in to a server.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// OAuth sign-in, for a server behind the gateway.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuthSettings {
    /// A client that is registered already. Without it, one is registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// The scopes to ask for. Without them, those that the server names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// The only provider to sign in at, as the server names it. A client's secret goes to no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// More parameters for the provider's page, such as `audience`. They can change what a token is
    /// good for, so only an administrator's server or a user's own `mcp.json` may set them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub parameters: BTreeMap<String, String>,
    /// The safety checks that this server's provider is excused from. Only an administrator's
    /// server or a user's own `mcp.json` may set them.
    #[serde(default, skip_serializing_if = "RelaxedChecks::is_none")]
    #[schemars(skip)]
    pub relax: RelaxedChecks,
}

/// Departures from the specification that are accepted from one server's provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RelaxedChecks {
    /// The issuer that the provider's metadata may state, though it is published under another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_issuer: Option<String>,
    /// The provider's page is on another origin than its issuer, and sends no `iss` back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub missing_iss: bool,
    /// The provider supports PKCE, though its metadata doesn't say so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unlisted_pkce: bool,
    /// The provider refuses `resource`, so only the scopes say what a token is for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub omit_resource: bool,
}

impl RelaxedChecks {
    /// Whether every check is on.
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}
