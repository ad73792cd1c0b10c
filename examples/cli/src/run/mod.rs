//! `astrabox run`: an Agent in a sandbox whose only way out is its proxy and its gateway.
//!
//! bubblewrap makes the sandbox, and starts this same executable in it as `astrabox inside`. That
//! binds a port on the sandbox's loopback and hands the socket out, so that the proxy serves it
//! from here. It is then told the sandbox's variables, and becomes the command.

mod bubblewrap;
mod handover;
mod inside;
mod installed;
mod mounts;
mod process;
mod redirections;
mod refusals;
mod terminal;

use std::collections::BTreeMap;
use std::ffi::OsString;

use astrabox::egress::proxy::{Proxy, Sandbox};
use astrabox::net::HttpUrl;
use astrabox::program::Registry;
use astrabox::{Diagnostic, Diagnostics, Home, Prepared};

use crate::arguments::Run;
use crate::ca_directory;
use crate::error::{invalid_request, unusable_home};
use crate::output::Output;
use crate::serving::{LocalGateway, SANDBOX};
use crate::setup::Setup;
use bubblewrap::Bubblewrap;
use handover::{Instructions, PROXY_ADDRESS};
pub(crate) use inside::inside;
use mounts::Mounts;
use process::Signals;
use refusals::Refusals;

pub(crate) async fn run(options: &Run, output: &mut Output) -> Result<(), Diagnostics> {
    output.leave_stdout_free();
    if options.fetch.agent.gateway.is_some() {
        return Err(invalid_request("`run` has a gateway of its own", "remove `--gateway`").into());
    }
    // From here on there are temporary folders to remove.
    let mut signals = Signals::catch()?;
    let setup = Setup::new(&options.fetch.agent, output)?;
    if let Some(workdir) = &options.workdir
        && !workdir.exists()
    {
        output.line(format!("{} doesn't exist, and starts empty.", workdir.display()));
    }
    let mounts = Mounts::new(options)?;
    let bubblewrap = Bubblewrap::find(&mounts)?;

    let refusals = Refusals::default();
    let (prepared, sandbox) = tokio::select! {
        ready = prepare(setup, options, &mounts, &refusals, output) => ready?,
        signal = signals.next_fatal() => {
            output.exit_with(process::exit_code_for(signal));
            return Ok(());
        }
    };
    if options.log {
        crate::log::show_events();
    }
    output.list_unset_variables(&prepared);
    output.flush_text()?;

    let inner = inner_command(options, &prepared)?;
    let command = bubblewrap.command(&mounts, &prepared.plan().sandbox, &inner)?;
    let code = process::run(
        command,
        &mounts,
        instructions(&prepared, &inner, &mounts),
        &sandbox,
        &mut signals,
    )
    .await?;
    refusals.report(output);
    output.exit_with(code);
    Ok(())
}

/// Writes the home, and sets up the proxy and the gateway.
async fn prepare(
    mut setup: Setup,
    options: &Run,
    mounts: &Mounts,
    refusals: &Refusals,
    output: &mut Output,
) -> Result<(Prepared, Sandbox), Diagnostics> {
    let authority = match &options.ca_dir {
        Some(directory) => ca_directory::authority(directory)?,
        None => ca_directory::generate()?,
    };
    let url: HttpUrl = format!("http://{PROXY_ADDRESS}").parse().map_err(Diagnostic::internal)?;
    setup.use_proxy(url.clone(), authority.certificate_pem())?;
    setup.context = setup.context.gateway(url);
    setup.layout = mounts.layout();

    let policy = setup.context.policy();
    let gateway = LocalGateway::new(&setup, None)?;
    let refusals = refusals.clone();
    let proxy = Proxy::new(setup.dialer.clone(), authority)
        .vault(setup.vault.clone())
        .audit(astrabox::Audit::new(move |event| refusals.record(event)));
    let prepared = setup.prepare(&options.fetch, output).await?;
    gateway.serve(&prepared, &policy).await?;

    let path = &mounts.home.outside;
    let home = Home::open(path).map_err(|error| unusable_home(path, error))?;
    let report = prepared.plan().apply(&home)?;
    prepared.plan().lease(&mounts.lease_holder())?;
    options.fetch.lock.save(prepared.lock())?;
    output.checked(&prepared);
    output.applied(&prepared, report);

    let sandbox = proxy.sandbox(SANDBOX, &prepared).also_serve(gateway.sandbox);
    Ok((prepared, sandbox))
}

/// The command that was given, or else the Agent's program.
fn inner_command(options: &Run, prepared: &Prepared) -> Result<Vec<OsString>, Diagnostic> {
    if !options.command.is_empty() {
        return Ok(options.command.clone());
    }
    let programs = Registry::default();
    Ok(programs.get(&prepared.program)?.declaration().command.iter().map(OsString::from).collect())
}

/// Of the caller's variables only `PATH` gets in, and on a terminal those that describe it.
fn instructions(prepared: &Prepared, inner: &[OsString], mounts: &Mounts) -> Instructions {
    let mut variables = BTreeMap::from([
        ("HOME".to_owned(), mounts.home.inside.to_string_lossy().into_owned()),
        ("PATH".to_owned(), "/usr/local/bin:/usr/bin:/bin".to_owned()),
        ("USER".to_owned(), bubblewrap::USER.to_owned()),
        ("LANG".to_owned(), "C.UTF-8".to_owned()),
    ]);
    let is_interactive = terminal::is_interactive();
    let inherited = if is_interactive { &["PATH", "TERM", "COLORTERM"][..] } else { &["PATH"] };
    for name in inherited {
        if let Ok(value) = std::env::var(name) {
            variables.insert((*name).to_owned(), value);
        }
    }
    let setup = &prepared.plan().sandbox;
    variables.extend(setup.variables.clone());
    let programs = setup.commands.iter().filter_map(|command| command.first()).map(OsString::from);
    let help_if_missing = |program: OsString| {
        (program.to_string_lossy().into_owned(), installed::help_if_missing(&program))
    };
    let helps = programs.chain(inner.first().cloned()).map(help_if_missing).collect();
    Instructions { variables, commands: setup.commands.clone(), helps, is_interactive }
}
