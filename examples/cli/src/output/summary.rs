//! What the commands say of a checked or a prepared Agent.

use astrabox::egress::{EgressHost, Purpose};
use astrabox::program::SandboxSetup;
use astrabox::secret::GitAccess;
use astrabox::{Checked, Prepared, Report};
use serde_json::json;

use super::Output;

impl Output {
    /// Adds a checked Agent's warnings, and its hosts as JSON.
    pub(crate) fn checked(&mut self, checked: &Checked) {
        let egress = checked.egress();
        self.warn(checked.warnings().clone());
        self.field("egress", egress.hosts().collect::<Vec<_>>());
        self.field("opaque_servers", egress.opaque_servers().collect::<Vec<_>>());
    }

    /// Adds a checked Agent's hosts as text.
    pub(crate) fn list_hosts(&mut self, checked: &Checked) {
        let egress = checked.egress();
        self.section("Hosts", egress.hosts().map(describe_host));
        self.section(
            "Servers that are commands, whose own hosts can't be known",
            egress.opaque_servers().map(str::to_owned),
        );
    }

    /// Adds the changes to a home, and what its sandbox needs.
    pub(crate) fn prepared(&mut self, prepared: &Prepared, report: Report) {
        self.text(report.to_string());
        self.checked(prepared);
        self.list_hosts(prepared);
        self.list_unset_variables(prepared);
        self.list_sandbox_setup(&prepared.plan().sandbox);
        self.applied(prepared, report);
    }

    /// Adds a home's changes and its sandbox's setup as JSON, and the home's warnings.
    pub(crate) fn applied(&mut self, prepared: &Prepared, report: Report) {
        self.field("changes", &report.changes);
        self.field("servers", &report.servers);
        self.field("plugins", &report.plugins);
        self.field("state", report.state);
        self.field("sandbox", &prepared.plan().sandbox);
        let warnings = match self.documents.first() {
            Some(agent) => agent.locate(report.diagnostics),
            None => report.diagnostics,
        };
        self.warn(warnings);
    }

    /// Adds a diff, if one was asked for. The library has made its text safe for a terminal.
    pub(crate) fn diff(&mut self, diff: Option<String>) {
        let Some(diff) = diff else { return };
        if !diff.is_empty() {
            self.text("\n");
            self.text(&diff);
        }
        self.field("diff", diff);
    }

    pub(crate) fn list_unset_variables(&mut self, checked: &Checked) {
        let unset = checked.unset_variables().iter();
        let unset =
            unset.map(|(name, servers)| format!("{name}, for {}", comma_separated(servers)));
        self.section("Variables that nothing sets; the Agent's `env` can", unset);
    }

    fn list_sandbox_setup(&mut self, setup: &SandboxSetup) {
        let variables = setup.variables.iter().map(|(name, value)| format!("{name}={value}"));
        self.section("Set in the sandbox", variables);

        let mounts = setup
            .mounts
            .iter()
            .map(|mount| format!("{} at {}", mount.from.display(), mount.to.display()));
        self.section("Mount read-only in the sandbox", mounts);

        let commands = setup.commands.iter().map(|command| json!(command).to_string());
        self.section("Run in the sandbox before the program starts", commands);

        let secrets = setup.injections.iter().map(|injection| {
            let hosts = comma_separated(&injection.rule.hosts);
            format!("{} as {}, for {hosts}", injection.secret, injection.placeholder)
        });
        self.section("Secrets for the egress proxy to put in", secrets);

        let repositories = setup.repositories.iter().map(|grant| match grant.access {
            GitAccess::Read => format!("{}  to read", grant.url),
            GitAccess::Write => format!("{}  to read and write", grant.url),
        });
        self.section("Repositories for the egress proxy to add credentials for", repositories);
        self.section("Yours to set", setup.notices.iter().cloned());
    }
}

fn describe_host(needed: &EgressHost) -> String {
    let name = |purpose: &Purpose| if *purpose == Purpose::Fetch { "fetch" } else { "run" };
    let ports = comma_separated(&needed.ports);
    let purposes = comma_separated(needed.needed_to.iter().map(name));
    let reasons = comma_separated(&needed.because);
    format!("{}  port {ports}  to {purposes}  because of {reasons}", needed.host)
}

fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
