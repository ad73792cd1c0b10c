//! The subcommands, with those that belong together in one file. `astrabox mcp` and `astrabox run`
//! have folders of their own.

mod cache;
mod check;
mod describe;
mod egress;
mod gateway;
mod prepare;
mod proxy;
mod saved;
mod store;
mod update;

use astrabox::Diagnostics;

use crate::arguments::Command;
use crate::mcp;
use crate::output::Output;

pub(crate) async fn run(command: Command, output: &mut Output) -> Result<(), Diagnostics> {
    match command {
        Command::Check(options) => check::run(&options, output).await?,
        Command::Prepare(options) => prepare::prepare(&options, output).await?,
        Command::Plan(options) => prepare::plan(&options, output).await?,
        Command::Outdated(options) => update::outdated(&options, output).await?,
        Command::Update(options) => update::update(&options, output).await?,
        Command::Egress(options) => egress::run(&options, output).await?,
        Command::Run(options) => crate::run::run(&options, output).await?,
        Command::Inside { command } => crate::run::inside(&command, output)?,
        Command::Proxy(options) => proxy::run(&options, output).await?,
        Command::Gateway(options) => gateway::run(&options, output).await?,
        Command::Mcp(options) => mcp::run(&options, output).await?,
        Command::Cache { action, directory } => cache::run(&action, &directory, output)?,
        Command::Store { action } => store::run(&action, output)?,
        Command::Saved { action } => saved::run(&action, output)?,
        Command::Programs => describe::programs(output),
        Command::Schema { of } => describe::schema(of, output),
        Command::Completions { shell } => describe::completions(shell, output),
    }
    Ok(())
}
