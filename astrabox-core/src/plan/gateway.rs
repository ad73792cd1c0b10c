//! Which servers go through the gateway, and their variables. It runs outside the sandbox, and has
//! none of the sandbox's.

use std::collections::{BTreeMap, BTreeSet};

use super::Target;
use super::extensions::Extensions;
use super::secrets::Reference;
use crate::agent::{
    McpServer, OriginKind, Part, Plugin, PluginName, PluginServer, ServerName, Slot, Template,
    Transport, Trust,
};
use crate::diagnostic::{Code, Diagnostics, Invalid};
use crate::limits;
use crate::secret::Injection;

/// A plugin's server that goes through the gateway.
#[derive(Clone, Debug)]
pub(crate) struct PluginRoute {
    /// What the gateway connects to. It is named `PLUGIN.SERVER`.
    pub upstream: McpServer,
    /// What the program connects to, under the name that the plugin gave.
    pub address: McpServer,
}

/// Whether one of the Agent's servers goes through the gateway. A Streamable HTTP server always
/// does, and is refused if it can't.
pub(super) fn takes(server: &McpServer, env: &BTreeMap<String, Template>, target: &Target) -> bool {
    if target.gateway.is_none() || server.origin.kind == OriginKind::Connector {
        return false;
    }
    match server.transport {
        Transport::Http(_) => true,
        Transport::Sse(_) => as_upstream(server, env, target).is_some(),
        Transport::Stdio(_) => false,
    }
}

/// A server as the program sees it: only its address at the gateway, where it has this name.
pub(super) fn address(server: &McpServer, name: &ServerName, target: &Target) -> Option<McpServer> {
    let url = target.gateway.as_ref()?.append(&format!("{name}/mcp")).ok()?;
    let address = McpServer::http(server.name.clone(), server.origin.clone(), url);
    Some(McpServer { approval: server.approval.clone(), ..address })
}

/// A remote server with its variables filled in. `None` if only the sandbox could connect to it:
/// it needs a variable of the sandbox's, or is where the gateway doesn't dial unless told to.
fn as_upstream(
    server: &McpServer,
    env: &BTreeMap<String, Template>,
    target: &Target,
) -> Option<McpServer> {
    let url = server.remote_origin()?;
    let host = &url.endpoint().host;
    let is_vouched_for =
        server.origin.trust() == Trust::Administrator || target.profile.networking.lists(host);
    if !is_vouched_for && (host.is_loopback() || !url.is_tls()) {
        return None;
    }
    let mut upstream = server.clone();
    fill_variables(&mut upstream, env).is_empty().then_some(upstream)
}

impl Extensions {
    /// The plugins' remote servers, if there is a gateway. One that it can't serve is `None`, and
    /// stays direct.
    pub(super) fn route_plugins(
        &self,
        plugins: &[Plugin],
        injections: &[Injection],
        target: &Target,
    ) -> BTreeMap<(PluginName, ServerName), Option<PluginRoute>> {
        let mut names: BTreeSet<ServerName> =
            self.gateway_servers.iter().map(|server| server.name.clone()).collect();
        let mut routes = BTreeMap::new();
        for plugin in plugins.iter().filter(|_| target.gateway.is_some()) {
            for listed in
                plugin.servers.iter().filter(|listed| listed.server.transport.remote().is_some())
            {
                let route =
                    self.plugin_route(&plugin.name, listed, injections, target).filter(|route| {
                        names.len() < target.max_gateway_servers
                            && names.insert(route.upstream.name.clone())
                    });
                routes.insert((plugin.name.clone(), listed.server.name.clone()), route);
            }
        }
        routes
    }

    fn plugin_route(
        &self,
        plugin: &PluginName,
        PluginServer { server, native }: &PluginServer,
        injections: &[Injection],
        target: &Target,
    ) -> Option<PluginRoute> {
        // That is a command, and the gateway runs none.
        if native.contains_key("headersHelper") {
            return None;
        }
        let name = format!("{plugin}.{}", server.name).parse().ok()?;
        let address = address(server, &name, target)?;
        let mut upstream = McpServer { name, ..as_upstream(server, &self.env, target)? };
        upstream.origin.set_caller(&target.caller);
        let may_have_secrets = Reference::all_in(&upstream)
            .iter()
            .all(|reference| reference.is_allowed_by(injections));
        may_have_secrets.then_some(PluginRoute { upstream, address })
    }
}

/// Fills a server's `${NAME}` from the Agent's `env`, and refuses those that are left.
pub(super) fn fill_variables(
    server: &mut McpServer,
    env: &BTreeMap<String, Template>,
) -> Diagnostics {
    // In an administrator's server, a secret's name would mean the administrators' secret.
    let no_variables = BTreeMap::new();
    let takes_env = matches!(server.origin.kind, OriginKind::Own | OriginKind::Plugin);
    let env = if takes_env { env } else { &no_variables };

    let mut problems = Diagnostics::new();
    let mut room = limits::FILLED_BYTES;
    for (slot, value) in server.transport.values() {
        let refusal = value.variables().find_map(|variable| {
            check_variable(&variable.name, env.get(&variable.name), slot, &mut room).err()
        });
        if let Some(why) = refusal {
            problems.push(why.at(Code::InvalidRequest, &slot.pointer(&server.origin)));
        }
    }
    if problems.is_empty() {
        server.transport = server.transport.map_values(|value| value.with_variables(env));
    }
    problems
}

/// Fails if a variable's value can't stand in this place.
fn check_variable(
    name: &str,
    value: Option<&Template>,
    slot: Slot<'_>,
    room: &mut usize,
) -> Result<(), Invalid> {
    let Some(value) = value else {
        let message = format!(
            "a server behind the gateway can't use `${{{name}}}`: the gateway doesn't have the \
             sandbox's variables"
        );
        return Err(Invalid::new(
            message,
            "write the value or `{{secret:NAME}}`, here or in the Agent's `env`",
        ));
    };
    for part in value.parts() {
        let length = if let Part::Text(text) = part { text.len() } else { 1 };
        *room = room.checked_sub(length).ok_or_else(|| {
            let message = format!("with `{name}`, the server's URL and headers are too long");
            Invalid::new(message, "shorten its value")
        })?;
        let is_allowed = |c: char| match slot {
            Slot::Url => c.is_ascii_graphic() && !matches!(c, '#' | '\\'),
            _ => c.is_ascii_graphic() || c == ' ',
        };
        if matches!(part, Part::Text(text) if !text.chars().all(is_allowed)) {
            let message = format!("the value of `{name}` holds a character that can't stand here");
            return Err(Invalid::new(message, "remove or percent-encode it"));
        }
    }
    Ok(())
}
