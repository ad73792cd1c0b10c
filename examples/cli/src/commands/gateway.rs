//! `astrabox gateway`: one Agent's servers, for one sandbox.

use astrabox::Diagnostics;

use crate::arguments::Gateway;
use crate::error::system_error;
use crate::output::Output;
use crate::serving::{self, Address, LocalGateway, StopSignals};
use crate::setup::Setup;

pub(super) async fn run(options: &Gateway, output: &mut Output) -> Result<(), Diagnostics> {
    let Gateway { fetch, .. } = options;
    let setup = Setup::new(&fetch.agent, output)?;
    let policy = setup.context.policy();
    let gateway = LocalGateway::new(&setup, fetch.agent.gateway.as_ref())?;
    let checked = setup.for_gateway(fetch, output).await?;
    gateway.serve(&checked, &policy).await?;

    let listener = match Address::parse(&options.listen)? {
        Address::Tcp(address) => gateway.sandbox.listen(address).await,
        Address::Unix(path) => gateway.sandbox.listen_unix(path).await,
    };
    let listener = listener
        .map_err(|error| system_error(format_args!("listen on {}", options.listen), error))?;
    let mut stop = StopSignals::catch()?;
    if options.log {
        crate::log::show_events();
    }
    output.warn(checked.warnings().clone());
    serving::announce(&listener, &options.listen, &gateway.sandbox.status(), output)?;
    stop.next().await;
    stop.drain(listener).await;
    Ok(())
}
