//! AstraBox beside its peers, on the same inputs, in one run.
#![forbid(unsafe_code)]

mod gateway;
mod link;
mod measure;
mod others;
mod prepare;
mod repositories;
mod table;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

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
    /// Work whose memory is measured, and which so runs in a process of its own
    #[arg(long, hide = true, num_args = 1..)]
    child: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Warm,
    Gateway,
    Scale,
    Others,
}

fn main() {
    let arguments = Arguments::parse();
    match arguments.child.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["homes", directory, target] => return prepare::many_homes(directory, target),
        ["streams", upstream] => return gateway::many_sandboxes(upstream),
        _ => {}
    }
    let wanted = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    let (bench, mut table) =
        (prepare::Bench::new(arguments.repositories.as_deref()), table::Table::default());
    type Run = fn(&prepare::Bench, &mut table::Table);
    let parts: [(Part, Run); 5] = [
        (Part::Cold, prepare::cold),
        (Part::Gateway, gateway::run),
        (Part::Others, others::run),
        (Part::Scale, prepare::scale),
        (Part::Warm, prepare::warm),
    ];
    parts
        .into_iter()
        .filter(|(part, _)| wanted(*part))
        .for_each(|(_, run)| run(&bench, &mut table));
    println!("{table}");
    arguments.chart.iter().for_each(|path| std::fs::write(path, table.chart()).unwrap());
}
