//! `astrabox proxy`: the egress proxy of one sandbox, which follows its Agent, profile and vault.

mod reload;

use astrabox::Diagnostics;
use astrabox::egress::Policy;
use astrabox::egress::proxy::Proxy;
use tokio::signal::unix::SignalKind;

use crate::error::system_error;
use crate::output::Output;
use crate::serving::{self, Address, LocalGateway, SANDBOX, StopSignals};
use crate::setup::Setup;
use crate::{arguments, ca_directory};
use reload::{Files, Inputs, Served};

pub(super) async fn run(
    options: &arguments::Proxy,
    output: &mut Output,
) -> Result<(), Diagnostics> {
    let address = Address::parse(&options.listen)?;
    let files = Files::watch(&options.fetch.agent);
    let setup = Setup::new(&options.fetch.agent, output)?;
    let inputs = Inputs::of(&setup);
    let authority = ca_directory::authority(&options.ca_dir)?;
    let proxy = Proxy::new(setup.dialer.clone(), authority).vault(setup.vault.clone());
    let gateway = match &options.fetch.agent.gateway {
        Some(url) => Some(LocalGateway::new(&setup, Some(url))?),
        None => None,
    };
    let prepared = setup.prepare_without_skills(&options.fetch, output).await?;

    let mut sandbox = proxy.sandbox(SANDBOX, &prepared);
    let mut servers = Vec::new();
    if let Some(gateway) = &gateway {
        gateway.serve(&prepared, &Policy::new(&inputs.profile)).await?;
        sandbox = sandbox.also_serve(gateway.sandbox.clone());
        servers = gateway.sandbox.status();
    }
    serving::allow_many_connections();
    let listener = match address {
        Address::Tcp(address) => sandbox.listen(address).await,
        Address::Unix(path) => sandbox.listen_unix(path).await,
    };
    let listener = listener
        .map_err(|error| system_error(format_args!("listen on {}", options.listen), error))?;
    let mut stop = StopSignals::catch()?;
    let hang_up = serving::catch(SignalKind::hangup())?;
    if options.log {
        crate::log::show_events();
    }
    output.checked(&prepared);
    serving::announce(&listener, &options.listen, &servers, output)?;

    let served = Served { options: &options.fetch, sandbox, gateway, inputs, prepared };
    tokio::select! {
        () = served.follow(files, hang_up) => {}
        () = stop.next() => {}
    }
    stop.drain(listener).await;
    Ok(())
}
