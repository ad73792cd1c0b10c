//! The results, as Markdown and as a chart.

use std::fmt;

#[derive(Default)]
pub struct Table {
    compared: Vec<Comparison>,
    alone: Vec<(String, String)>,
}

struct Comparison {
    work: String,
    peer: &'static str,
    values: [f64; 2],
    unit: &'static str,
    /// The least that the peer's value over ours should be.
    target: Option<f64>,
}

impl Table {
    /// `values` are ours and the peer's. Less is better.
    pub fn compare(
        &mut self,
        work: &str,
        peer: &'static str,
        values: [f64; 2],
        unit: &'static str,
        target: Option<f64>,
    ) {
        eprintln!("{work}: {:.1} {unit}; {peer}: {:.1}", values[0], values[1]);
        self.compared.push(Comparison { work: work.to_owned(), peer, values, unit, target });
    }

    pub fn note(&mut self, work: impl Into<String>, result: String) {
        self.alone.push((work.into(), result));
    }

    /// A bar for each ratio on a logarithmic scale, with a tick at its target.
    pub fn chart(&self) -> String {
        let x = |ratio: f64| 560.0 + 40.0 * ratio.log2();
        let rows = self.compared.iter().enumerate().map(|(index, each)| {
            let (y, ratio) = (40 + 20 * index, each.ratio());
            let (left, right, colour) = (x(ratio).min(x(1.0)), x(ratio).max(x(1.0)), if each.is_missed() { "#c2410c" } else { "#0f766e" });
            let tick = each.target.map(|target| format!("<path d='M{:.0} {y}v16' stroke='black'/>", x(target))).unwrap_or_default();
            let (width, base) = (right - left, y + 12);
            format!(
                "<text x='490' y='{base}' text-anchor='end'>{}: {}</text><rect x='{left:.0}' y='{}' width='{width:.0}' height='12' fill='{colour}'/>{tick}<text x='{:.0}' y='{base}'>{ratio:.2}x</text>\n",
                each.work, each.peer.replace('`', ""), y + 2, right.max(x(each.target.unwrap_or(1.0))) + 6.0,
            )
        });
        let (rows, height) = (rows.collect::<String>(), 50 + 20 * self.compared.len());
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='920' height='{height}' font-family='sans-serif' font-size='12'>\n<rect width='920' height='{height}' fill='white'/>\n\
             <text x='460' y='20' text-anchor='middle' font-size='14'>The peer's cost over AstraBox's. Longer is better; a tick is the target, and orange misses it.</text>\n\
             <path d='M560 34V{height}' stroke='#999'/>\n{rows}</svg>\n"
        )
    }
}

impl Comparison {
    fn ratio(&self) -> f64 {
        self.values[1] / self.values[0]
    }

    fn is_missed(&self) -> bool {
        self.target.is_some_and(|target| self.ratio() < target)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| work | AstraBox | beside | theirs | ratio | target |\n| --- | --- | --- | --- | --- | --- |"
        )?;
        for each @ Comparison { work, peer, values, unit, target } in &self.compared {
            let [ours, theirs] =
                values.map(|value| format!("{value:.*} {unit}", usize::from(value < 100.0)));
            let target = target.map(|target| {
                format!("{target:.2}x: {}", if each.is_missed() { "**missed**" } else { "met" })
            });
            writeln!(
                f,
                "| {work} | {ours} | {peer} | {theirs} | {:.2}x | {} |",
                each.ratio(),
                target.unwrap_or_default()
            )?;
        }
        writeln!(f, "\n| work | result |\n| --- | --- |")?;
        self.alone.iter().try_for_each(|(work, result)| writeln!(f, "| {work} | {result} |"))
    }
}
