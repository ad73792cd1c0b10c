//! Times, CPU and memory.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of so many measurements.
pub fn median_of(rounds: usize, measure: impl Fn() -> f64) -> f64 {
    median((0..rounds).map(|_| measure()).collect())
}

/// The median of each contender's own measure. They take turns, so that a slow spell hits all
/// alike.
pub fn medians<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| contenders.map(|measure| measure())).collect();
    std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()))
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}\n{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

pub fn time(command: &mut Command) -> f64 {
    milliseconds(|| drop(run(command)))
}

/// A binary of this build.
pub fn binary(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

/// The CPU that a process's threads have used.
pub fn cpu_microseconds(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let times = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    });
    times.sum::<f64>() / 1e3
}

/// The most memory that a process has held, if it is still there.
pub fn peak_megabytes(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

/// The same for a command, sampled until it ends.
pub fn peak_of(command: &mut Command) -> f64 {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let peak = std::iter::from_fn(|| peak_megabytes(child.id())).last();
    assert!(child.wait().unwrap().success());
    peak.unwrap_or_default()
}
