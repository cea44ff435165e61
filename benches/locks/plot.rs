//! Each row's headline figure as a bar chart, with a line from the lowest run to the highest.

use crate::metric::number;
use crate::results::Results;

const WIDTH: u32 = 760;
const LINE: u32 = 18;
const LEFT: f64 = 170.0;
const LONGEST_BAR: f64 = 510.0;

pub fn svg(results: &Results) -> String {
    let mut shapes = Vec::new();
    let mut y = 0;
    for (cells, metrics) in results.tables() {
        // A lone bar compares nothing.
        let (Some(&metric), [first, _, ..]) = (metrics.first(), cells) else {
            continue;
        };
        let (work, label) = (first.row.work, metric.label);
        let better = ["lower", "higher"][usize::from(metric.higher_is_better)];
        y += 2 * LINE;
        shapes.push(format!(
            r#"<text x="10" y="{y}" font-weight="bold">{work}</text>"#
        ));
        y += LINE;
        shapes.push(format!(
            r#"<text x="10" y="{y}" fill="dimgray">{label}; {better} is better</text>"#
        ));

        let summaries = cells.iter().filter_map(|cell| cell.summary(metric));
        let top = summaries.fold(f64::MIN_POSITIVE, |top, one| top.max(one.highest));
        let x = |value: f64| LEFT + value.max(0.0) / top * LONGEST_BAR;
        for cell in cells {
            y += LINE;
            let name = cell.library.name;
            shapes.push(format!(r#"<text x="20" y="{y}">{name}</text>"#));
            let Some(summary) = cell.summary(metric) else {
                shapes.push(format!(r#"<text x="{LEFT}" y="{y}">no result</text>"#));
                continue;
            };
            let colour = ["silver", "steelblue"][usize::from(cell.library.is_ours())];
            let (from, to) = (x(summary.lowest), x(summary.highest));
            shapes.push(format!(
                r#"<g transform="translate(0 {y})"><path d="M{LEFT} -4H{:.1}" stroke="{colour}" stroke-width="13"/><path d="M{from:.1} -4H{to:.1}" stroke="black"/><text x="{:.1}">{}</text></g>"#,
                x(summary.median),
                to + 6.0,
                number(summary.median),
            ));
        }
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        y + LINE,
        shapes.join("\n")
    )
}
