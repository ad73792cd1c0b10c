//! Checks each reference to a secret, and makes the proxy's rules. No value is ever read here.

use std::collections::BTreeMap;

use astrabox_core::{
    Code, Diagnostic, Diagnostics, HostPattern, Injection, McpServer, Pointer, SecretName,
    SecretRule, Vault, VaultError,
};
use astrabox_egress::Policy;

use crate::extensions::Extensions;

/// The rules for the sandbox's proxy. A secret that only the gateway uses gets none.
pub(crate) async fn check(
    extensions: &Extensions,
    vault: &dyn Vault,
    caller: &str,
    policy: &Policy,
) -> (Vec<Injection>, Diagnostics) {
    let direct = extensions.direct.iter().map(|server| (server, true));
    let servers: Vec<(&McpServer, bool)> =
        direct.chain(extensions.behind_gateway.iter().map(|server| (server, false))).collect();
    let (mut injections, mut problems) = (BTreeMap::new(), Diagnostics::new());
    let mut answers = BTreeMap::new();
    for (server, proxied) in servers {
        let asker = Some(caller).filter(|_| !server.origin.is_trusted());
        for (at, name) in server.secrets().collect::<Vec<_>>() {
            let answer = match answers.get(&(asker, name)) {
                Some(answer) => Result::clone(answer),
                None => vault.rule(asker, name).await,
            };
            answers.insert((asker, name), answer.clone());
            let usable = known(answer, name, &at).and_then(|rule| {
                reaches(&rule, name, server, &at, proxied.then_some(policy)).map(|()| rule)
            });
            problems.extend(
                usable.as_ref().ok().and_then(|rule| stranded(rule, name, server, &at, policy)),
            );
            injections
                .extend(problems.keep(usable).filter(|_| proxied).map(|rule| (name.clone(), rule)));
        }
    }
    (injections.into_iter().map(|(name, rule)| Injection::new(name, rule)).collect(), problems)
}

fn known(
    answer: Result<Option<SecretRule>, VaultError>,
    name: &SecretName,
    at: &Pointer,
) -> Result<SecretRule, Diagnostic> {
    let answer = answer.map_err(|error| {
        Diagnostic::error(
            Code::VaultUnavailable,
            at,
            format!("the vault failed: {error}"),
            "try again later",
        )
        .with_retry(true)
    })?;
    answer.ok_or_else(|| {
        let message = format!("there is no secret `{name}` that you may manage");
        Diagnostic::error(
            Code::SecretRefused,
            at,
            message,
            "check its name, or add it to the vault",
        )
    })
}

/// Refuses a secret that would never be put into the server's requests.
fn reaches(
    rule: &SecretRule,
    name: &SecretName,
    server: &McpServer,
    at: &Pointer,
    proxy: Option<&Policy>,
) -> Result<(), Diagnostic> {
    let Some(url) = server.transport.remote().map(|remote| remote.url.origin()) else {
        return Ok(());
    };
    let host = &url.endpoint().host;
    let (message, help) = if !rule.covers(host) {
        (
            format!("the secret `{name}` may not be sent to `{host}`"),
            format!("add `{host}` to the secret's hosts in the vault"),
        )
    } else if !url.is_tls() && proxy.is_some_and(|policy| !policy.lists(host, &[])) {
        (
            format!("the secret `{name}` would go to `{host}` over plain HTTP"),
            format!("use `https://`, or list `{host}` in the profile"),
        )
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(Code::SecretHostRefused, at, message, help))
}

/// A warning for a command's secret that is for hosts which the profile doesn't list.
fn stranded(
    rule: &SecretRule,
    name: &SecretName,
    server: &McpServer,
    at: &Pointer,
    policy: &Policy,
) -> Option<Diagnostic> {
    let listed = |pattern: &HostPattern| match pattern {
        HostPattern::Exact(host) => policy.lists(host, &[]),
        wider => policy.networking().allowed_hosts.iter().any(|each| {
            each == wider || matches!(each, HostPattern::Exact(host) if wider.matches(host))
        }),
    };
    (policy.is_limited() && server.transport.remote().is_none() && !rule.hosts.iter().any(listed)).then(|| {
        let message = format!("the profile lists none of the hosts of the secret `{name}`, so `{}` may not reach them", server.name);
        Diagnostic::warning(Code::AgentEgressHostRefused, at, message, "have an administrator add them to `networking.allowed_hosts`")
    })
}
