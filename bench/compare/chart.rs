//! The bar chart of Ogive's ratios to Apache, as SVG.

use crate::page::cells;
use crate::table::{AT_LEAST, SOONER};

const WIDTH: usize = 880;
const TOP: usize = 70;
const ROW_HEIGHT: usize = 22;
const BOTTOM: usize = 34;
/// Where a ratio of 1 lies. The labels and figures are to the left of it.
const LEFT: f64 = 380.0;
/// Each tenfold takes this width, since the ratios run from about 1 to several hundred.
const DECADE_WIDTH: f64 = 150.0;
const GRID: [f64; 10] = [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1000.0];

const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";
const HOLDS: &str = "#4c9be8";
const MISSES: &str = "#f0a04b";

/// A row of the page in which a higher ratio to Apache is better.
struct Entry<'a> {
    measure: &'a str,
    ratio: f64,
    ratio_text: &'a str,
    bar: f64,
    holds: bool,
}

impl<'a> Entry<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [measure, _, beside, ratio_text, bar, holds] = cells(line)[..] else { return None };
        let bar = bar.strip_prefix(AT_LEAST).or_else(|| bar.strip_suffix(SOONER))?.trim().parse().ok()?;
        let ratio = ratio_text.replace(',', "").parse().ok()?;
        let measure = [", per second", ", µs", ", ms"].iter().fold(measure, |text, unit| text.trim_end_matches(unit));
        beside.contains("Apache").then_some(Self { measure, ratio, ratio_text, bar, holds: holds == "yes" })
    }

    fn draw(&self, top: usize) -> String {
        let Self { ratio_text, .. } = self;
        let label = self.measure.replace('&', "&amp;").replace('<', "&lt;");
        let (end, bar) = (x_of(self.ratio), x_of(self.bar));
        let color = if self.holds { HOLDS } else { MISSES };
        [
            format!(r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 48.0, top + 15),
            format!(r#"<rect x="{LEFT}" y="{}" width="{}" height="14" fill="{color}"/>"#, top + 4, end - LEFT),
            format!(r#"<path d="M{bar} {}v18" stroke="{INK}" stroke-width="2"/>"#, top + 2),
            format!(
                r#"<text x="{}" y="{}" text-anchor="end" font-weight="600">{ratio_text}</text>"#,
                LEFT - 8.0,
                top + 15
            ),
        ]
        .concat()
    }
}

/// It has a white ground of its own, because an image cannot know the colors of the page that shows it.
pub(crate) fn draw(page: &str) -> String {
    let entries: Vec<_> = page.lines().filter_map(Entry::parse).collect();
    let plot_height = ROW_HEIGHT * entries.len();
    let height = TOP + plot_height + BOTTOM;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">"#
        ),
        format!(r#"<rect width="{WIDTH}" height="{height}" rx="8" fill="white"/>"#),
        r#"<text x="20" y="28" font-size="16" font-weight="600">How many times faster Ogive is than Apache RocketMQ</text>"#
            .to_owned(),
        format!(
            r#"<text x="20" y="49" fill="{FAINT_INK}">Medians, on a logarithmic scale. The black mark is the project's target: blue meets it, and orange does not.</text>"#
        ),
    ];
    lines.extend(GRID.map(|ratio| {
        let (x, label_y) = (x_of(ratio), TOP + plot_height + 18);
        format!(
            r#"<path d="M{x} {TOP}v{plot_height}" stroke="gainsboro"/><text x="{x}" y="{label_y}" text-anchor="middle" fill="{FAINT_INK}">{ratio}</text>"#
        )
    }));
    lines.extend(entries.iter().enumerate().map(|(index, entry)| entry.draw(TOP + ROW_HEIGHT * index)));
    lines.join("\n") + "\n</svg>\n"
}

/// In whole pixels, so that no platform's logarithm changes the file. A ratio beyond the scale ends at its edge.
fn x_of(ratio: f64) -> f64 {
    (LEFT + DECADE_WIDTH * ratio.clamp(GRID[0], GRID[GRID.len() - 1]).log10()).round()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ratios_to_apache_in_which_more_is_better_are_drawn() {
        let svg = draw(
            "| Rate <1, per second | 10 | Apache 4.9: 1 | 10.0 | ratio at least 4 | yes |\n\
             | Start, ms | 1 | Apache 4.9: 1,000 | 1,000 | 2000 times sooner | **no** |\n\
             | Memory, MB | 1 | Apache 4.9: 100 | 0.010 | at most 5 | yes |\n\
             | Limit, per second | 1 | A bare append: 2 | 0.500 | ratio at least 0.5 | yes |\n",
        );
        assert!(svg.contains(">Rate &lt;1<") && svg.contains(&format!(r#"width="150" height="14" fill="{HOLDS}""#)));
        assert!(svg.contains(">Start<") && svg.contains(&format!(r#"width="450" height="14" fill="{MISSES}""#)));
        assert!(!svg.contains("Memory") && !svg.contains("Limit"));
    }
}
