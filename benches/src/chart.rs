//! The results, as an SVG: a bar for each ratio on a logarithmic scale, with a tick at its target.

use crate::table::Comparison;

const ROW_HEIGHT: usize = 20;
const TITLE: &str = "The peer's cost over AstraBox's. Longer is better; a tick is the target, and \
                     orange misses it.";

pub fn draw(comparisons: &[Comparison]) -> String {
    let height = 50 + ROW_HEIGHT * comparisons.len();
    let size = format!("width='920' height='{height}'");
    let font = "font-family='sans-serif' font-size='12'";
    let mut lines = vec![
        format!("<svg xmlns='http://www.w3.org/2000/svg' {size} {font}>"),
        format!("<rect {size} fill='white'/>"),
        format!("<text x='460' y='20' text-anchor='middle' font-size='14'>{TITLE}</text>"),
        format!("<path d='M{} 34V{height}' stroke='#999'/>", x_of(1.0)),
    ];
    for (index, comparison) in comparisons.iter().enumerate() {
        lines.push(row(comparison, 40 + ROW_HEIGHT * index));
    }
    lines.join("\n") + "\n</svg>\n"
}

fn row(comparison: &Comparison, top: usize) -> String {
    let baseline = top + 12;
    let Comparison { work, peer, unit, .. } = comparison;
    let resource = unit.split_once(" of ").map(|(_, resource)| format!(" ({resource})"));
    let name = format!("{work}{}: {peer}", resource.unwrap_or_default()).replace('`', "");
    let label = format!("<text x='490' y='{baseline}' text-anchor='end'>{name}</text>");

    let ratio = comparison.ratio();
    let left = x_of(ratio.min(1.0));
    let right = x_of(ratio.max(1.0));
    let colour = if comparison.is_missed() { "#c2410c" } else { "#0f766e" };
    let place = format!("x='{left:.0}' y='{}' width='{:.0}'", top + 2, right - left);
    let bar = format!("<rect {place} height='12' fill='{colour}'/>");

    let tick = match comparison.target {
        Some(target) => format!("<path d='M{:.0} {top}v16' stroke='black'/>", x_of(target)),
        None => String::new(),
    };
    let end = right.max(x_of(comparison.target.unwrap_or(1.0))) + 6.0;
    format!("{label}{bar}{tick}<text x='{end:.0}' y='{baseline}'>{ratio:.2}x</text>")
}

fn x_of(ratio: f64) -> f64 {
    560.0 + 40.0 * ratio.log2()
}
