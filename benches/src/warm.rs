//! Preparing from the cache, copied and linked, beside `cp -r`.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::process::Command;

use astrabox::program::Layout;
use astrabox::{AstraBox, Context, Document, Home, LinkStore};
use serde_json::json;
use tokio::task::JoinSet;

use crate::bench::{Bench, astrabox, context};
use crate::measure::{self, binary, medians, milliseconds, peak_megabytes, time};
use crate::scale::large_config;
use crate::table::{Comparison, Table};

const HOMES: usize = 200;

pub fn run(bench: &Bench, table: &mut Table) {
    let desk = bench.desk(&bench.large_agent());
    measure::run(&mut astrabox(&desk, "prepare --home home"));
    measure::run(&mut astrabox(&desk, "prepare --home linked --store store"));
    one_home(bench, &desk, table);
    many_homes(bench, &desk, table);
}

fn one_home(bench: &Bench, desk: &Path, table: &mut Table) {
    // With a server, the large file is one that holds entries of ours.
    let mut agent = bench.large_agent();
    agent["mcp_servers"] = json!({ "s": { "command": "x" } });
    let lived_in = bench.desk(&agent);
    testkit::write(lived_in.join("home/.claude.json"), large_config());

    let into = |options: &str| time(&mut astrabox(desk, &format!("prepare {options}")));
    let copy =
        |home| time(Command::new("cp").arg("-r").arg(desk.join(home)).arg(bench.directory()));
    let [copied, linked, unchanged, with_large_config, cp, cp_of_links, find] = medians(
        31,
        [
            &|| into(&format!("--home {}", bench.directory().display())),
            &|| into(&format!("--home {} --store store", bench.directory().display())),
            &|| into("--home home"),
            &|| time(&mut astrabox(&lived_in, "prepare --home home")),
            &|| copy("home"),
            &|| copy("linked"),
            &|| time(Command::new("find").arg(desk.join("home")).args(["-size", "+1G"])),
        ],
    );
    let files = testkit::visible(desk.join("home")).len();
    for (work, ours, target) in [
        (&*format!("a new home of {files} files, copied"), copied, 1.0),
        ("the same, linked", linked, 3.0),
        ("an unchanged home", unchanged, 5.0),
        ("the same, with a `.claude.json` of 9 MB", with_large_config, 5.0),
    ] {
        table.add(Comparison::of_time(work, ours, "`cp -r`", cp).with_target(target));
    }
    table.note("floor: `cp -r` of a linked home", format!("{cp_of_links:.1} ms"));
    table.note(
        "floor: `find`, with a `stat` of each file of a copied home",
        format!("{find:.1} ms"),
    );
}

fn many_homes(bench: &Bench, desk: &Path, table: &mut Table) {
    // Each round starts with nothing of the last one left to write back.
    let settled_directory = || {
        measure::run(&mut Command::new("sync"));
        bench.directory()
    };
    let peak = Cell::new(0.0_f64);
    let megabytes = RefCell::new(Vec::new());
    let time_in = |directory: &Path, command: &mut Command| {
        let mut printed = String::new();
        let time = milliseconds(|| printed = measure::run(command.current_dir(directory)));
        peak.set(peak.get().max(printed.trim().parse().unwrap_or(0.0)));
        megabytes.borrow_mut().push(megabytes_on_disk(directory));
        time
    };
    let time_ours = |form: &str| {
        let mut child = Command::new(binary("benches"));
        time_in(&settled_directory(), child.args(["--child", form]).arg(desk))
    };
    let time_cp = |home: &str| {
        let script = format!("seq {HOMES} | xargs -P 2 -n 1 cp -r \"$0\"");
        time_in(&settled_directory(), Command::new("sh").args(["-c", &script]).arg(desk.join(home)))
    };
    let [copied, linked, cp, cp_of_links] = medians(
        3,
        [&|| time_ours("copied"), &|| time_ours("linked"), &|| time_cp("home"), &|| {
            time_cp("linked")
        }],
    );

    let peer = "`cp -r`, two at a time";
    let work = "200 homes at once, copied";
    table.add(Comparison::of_time(work, copied, peer, cp).with_target(1.0));
    let work = "the same, linked to a new store";
    table.add(Comparison::of_time(work, linked, peer, cp).with_target(20.0));
    let [_, linked, cp, ..] = megabytes.borrow()[..] else { unreachable!() };
    table.add(Comparison::of_time(work, linked, peer, cp).in_unit("MB of disk").with_target(50.0));
    table
        .note("floor: 200 `cp -r` of a linked home, two at a time", format!("{cp_of_links:.0} ms"));
    table
        .note("memory for those 200 homes (target: under 150 MB)", format!("{:.0} MB", peak.get()));
}

fn megabytes_on_disk(directory: &Path) -> f64 {
    let printed = measure::run(Command::new("du").args(["-s", "-B1"]).arg(directory));
    printed.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1e6
}

/// Prepares a desk's Agent for many homes at once in the current directory, each from its document
/// on, and prints the memory that took.
pub fn prepare_many(desk: &str, layout: Layout) {
    let astrabox = AstraBox::builder().cache_dir(format!("{desk}/cache")).build().unwrap();
    let document = Document::from_file(format!("{desk}/agent.json")).unwrap();
    let context = context().layout(layout);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut homes = JoinSet::new();
        for index in 0..HOMES {
            homes.spawn(prepare(
                astrabox.clone(),
                document.clone(),
                context.clone(),
                index.to_string(),
            ));
        }
        homes.join_all().await;
    });
    println!("{}", peak_megabytes(std::process::id()).unwrap());
}

pub fn linked() -> Layout {
    Layout::default().linked_to(LinkStore::new("store").unwrap())
}

async fn prepare(astrabox: AstraBox, document: Document, context: Context, home: String) {
    let prepared = astrabox.prepare_document(&document, &context).await.unwrap();
    let apply = move || {
        prepared.plan().apply(&Home::create(&home).unwrap()).unwrap();
        prepared.plan().lease(&home).unwrap();
    };
    tokio::task::spawn_blocking(apply).await.unwrap();
}
