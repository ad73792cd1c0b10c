//! AstraBox beside its peers, on the same inputs, in one run.
#![forbid(unsafe_code)]

mod bench;
mod chart;
mod cold;
mod gateway;
mod launchers;
mod link;
mod measure;
mod others;
mod proxy;
mod relay;
mod repositories;
mod scale;
mod servers;
mod service;
mod table;
mod update;
mod warm;
mod whole;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use bench::Bench;
use table::Table;

#[derive(Parser)]
struct Arguments {
    /// Only these parts
    parts: Vec<Part>,
    /// A folder with clones at anthropics/skills, openai/plugins and wshobson/agents; without it,
    /// repositories of the same shapes are generated
    #[arg(long, value_name = "DIR")]
    repositories: Option<PathBuf>,
    /// Also draw the ratios as an SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Work whose CPU or memory is measured, and which so runs in a process of its own
    #[arg(long, hide = true, num_args = 1..)]
    child: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Gateway,
    Proxy,
    Launchers,
    Others,
    Scale,
    Update,
    Whole,
    /// It comes last, since its 200 homes keep the disk busy for a while.
    Warm,
}

fn main() {
    let arguments = Arguments::parse();
    match arguments.child.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["copied", desk] => return warm::prepare_many(desk, Default::default()),
        ["linked", desk] => return warm::prepare_many(desk, warm::linked()),
        ["streams", upstream] => return gateway::many_sandboxes(upstream),
        ["relay", port, to] => return relay::serve(port.parse().unwrap(), to.parse().unwrap()),
        _ => {}
    }
    let bench = Bench::new(arguments.repositories.as_deref());
    let mut table = Table::default();
    for &part in Part::value_variants() {
        if !arguments.parts.is_empty() && !arguments.parts.contains(&part) {
            continue;
        }
        match part {
            Part::Cold => cold::run(&bench, &mut table),
            Part::Gateway => gateway::run(&bench, &mut table),
            Part::Proxy => proxy::run(&bench, &mut table),
            Part::Launchers => launchers::run(&bench, &mut table),
            Part::Update => update::run(&bench, &mut table),
            Part::Others => others::run(&bench, &mut table),
            Part::Scale => scale::run(&bench, &mut table),
            Part::Whole => whole::run(&bench, &mut table),
            Part::Warm => warm::run(&bench, &mut table),
        }
    }
    println!("{table}");
    if let Some(path) = arguments.chart {
        std::fs::write(path, chart::draw(&table.comparisons)).unwrap();
    }
}
