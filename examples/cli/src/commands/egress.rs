//! `astrabox egress`: the hosts that an Agent's sandbox must reach.

use astrabox::egress::Policy;
use astrabox::egress::export::{CiliumTarget, EffectivePolicy};
use astrabox::{Diagnostics, Prepared};
use serde_json::{Value, json};

use crate::arguments::{Egress, ExportFormat};
use crate::output::Output;
use crate::setup::Setup;

pub(super) async fn run(options: &Egress, output: &mut Output) -> Result<(), Diagnostics> {
    let setup = Setup::new(&options.fetch.agent, output)?;
    let policy = setup.context.policy();
    let prepared = setup.prepare(&options.fetch, output).await?;
    match options.format {
        Some(format) => export(format, options, &policy, &prepared, output)?,
        None => list(&policy, &prepared, output),
    }
    options.fetch.lock.extend(prepared.lock())
}

fn list(policy: &Policy, prepared: &Prepared, output: &mut Output) {
    output.checked(prepared);
    output.list_hosts(prepared);
    if !policy.is_limited() {
        output.line("The profile is unrestricted: the sandbox reaches every host.");
    } else if prepared.egress().hosts().len() == 0 {
        output.line("The Agent needs no host.");
    }
    output.field("export", Value::Null);
}

fn export(
    format: ExportFormat,
    options: &Egress,
    policy: &Policy,
    prepared: &Prepared,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let effective = if options.with_fetch_hosts {
        EffectivePolicy::with_fetch_hosts(policy, prepared.egress())
    } else {
        prepared.effective_policy()
    };
    let export = match format {
        ExportFormat::Json => json!(effective),
        ExportFormat::Squid => Value::String(effective.to_squid()),
        ExportFormat::Cilium => effective.to_cilium(&cilium_target(options))?,
    };
    output.checked(prepared);
    match &export {
        Value::String(configuration) => output.text(configuration),
        object => output.text(format!("{object:#}\n")),
    }
    output.field("export", export);
    Ok(())
}

fn cilium_target(options: &Egress) -> CiliumTarget {
    let mut target = CiliumTarget::new(options.name.as_str());
    target.cluster_domain = options.cluster_domain.to_string();
    target.cluster_networks.clone_from(&options.cluster_network);
    target.search_domains = options.search_domain.iter().map(ToString::to_string).collect();
    target
}
