//! The results, as Markdown.

use std::fmt;

#[derive(Default)]
pub struct Table {
    pub comparisons: Vec<Comparison>,
    /// Work that has no peer, each with its result.
    notes: Vec<(String, String)>,
    /// Work with its milliseconds at the usual size, and at ten times that.
    growth: Vec<(String, f64, f64)>,
}

/// What one piece of work costs us, and a peer. Less is better.
pub struct Comparison {
    pub work: String,
    pub peer: &'static str,
    ours: f64,
    theirs: f64,
    pub unit: &'static str,
    /// The least that the [`ratio`](Self::ratio) should be.
    pub target: Option<f64>,
}

impl Table {
    pub fn add(&mut self, comparison: Comparison) {
        let Comparison { work, peer, ours, theirs, unit, .. } = &comparison;
        eprintln!("{work}: {ours:.1} {unit}; {peer}: {theirs:.1}");
        self.comparisons.push(comparison);
    }

    pub fn note(&mut self, work: impl Into<String>, result: String) {
        self.notes.push((work.into(), result));
    }

    pub fn add_growth(&mut self, work: String, usual: f64, tenfold: f64) {
        self.growth.push((work, usual, tenfold));
    }
}

impl Comparison {
    /// Both in milliseconds.
    pub fn of_time(work: &str, ours: f64, peer: &'static str, theirs: f64) -> Self {
        Self { work: work.to_owned(), peer, ours, theirs, unit: "ms", target: None }
    }

    /// Both in microseconds of CPU.
    pub fn of_cpu(work: &str, ours: f64, peer: &'static str, theirs: f64) -> Self {
        Self::of_time(work, ours, peer, theirs).in_unit("µs of CPU")
    }

    pub fn in_unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub fn with_target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }

    /// The peer's cost over ours.
    pub fn ratio(&self) -> f64 {
        self.theirs / self.ours
    }

    pub fn is_missed(&self) -> bool {
        self.target.is_some_and(|target| self.ratio() < target)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| work | AstraBox | beside | theirs | ratio | target |")?;
        writeln!(f, "| --- | --- | --- | --- | --- | --- |")?;
        for comparison in &self.comparisons {
            writeln!(f, "{comparison}")?;
        }
        writeln!(f, "\n| work | result |\n| --- | --- |")?;
        for (work, result) in &self.notes {
            writeln!(f, "| {work} | {result} |")?;
        }
        writeln!(f, "\n| work | usual | ten times |\n| --- | --- | --- |")?;
        for (work, usual, tenfold) in &self.growth {
            writeln!(f, "| {work} | {usual:.1} ms | {tenfold:.1} ms |")?;
        }
        Ok(())
    }
}

/// A row of the table.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, peer, unit, .. } = self;
        let [ours, theirs] = [self.ours, self.theirs].map(|value| {
            let decimals = if value < 100.0 { 1 } else { 0 };
            format!("{value:.decimals$} {unit}")
        });
        let verdict = match self.target {
            Some(target) if self.is_missed() => format!("{target:.2}x: **missed**"),
            Some(target) => format!("{target:.2}x: met"),
            None => String::new(),
        };
        write!(f, "| {work} | {ours} | {peer} | {theirs} | {:.2}x | {verdict} |", self.ratio())
    }
}
