//! What makes a prepared Agent outdated. A pool compares these digests.

use astrabox_core::agent::Trust;
use astrabox_core::files::Digest;
use astrabox_core::plan::Target;
use serde_json::{Value, json};

use super::check::{Permissions, Wanted};
use crate::Context;

impl Wanted<'_> {
    /// A digest of all that decides a home, short of what is fetched.
    pub(super) fn fingerprint(&self, permissions: &Permissions, context: &Context) -> Digest {
        let extensions = &self.extensions;
        let servers =
            extensions.servers().map(|server| json!([server.name, server.origin.kind, server]));
        let inline_skills =
            extensions.inline_skills.iter().map(|skill| json!(skill.files.digest()));
        let sources = extensions.sources.iter().map(|request| {
            json!([request.source, request.rename, request.trust == Trust::Administrator])
        });
        Digest::of_value(&json!([
            env!("CARGO_PKG_VERSION"),
            self.agent,
            of_context(context),
            servers.chain(inline_skills).chain(sources).collect::<Value>(),
            permissions.grants.injections,
        ]))
    }
}

/// The parts of a context that decide what a home holds, or who may have it. Connectors and
/// defaults count through the extensions that they give.
fn of_context(context: &Context) -> Value {
    let Context {
        target,
        workspace,
        lock,
        sandbox: _,
        program: _,
        defaults: _,
        pool_lock: _,
        is_locked: _,
        offline: _,
    } = context;
    let Target { profile, caller, layout, gateway, proxy, .. } = target;
    let proxy = proxy.as_ref().map(|proxy| json!([proxy.url(), proxy.ca_pem()]));
    json!([profile, caller, workspace, layout, gateway, proxy, lock])
}
