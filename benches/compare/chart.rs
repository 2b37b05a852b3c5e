//! Horizontal bars as SVG: one row per library, one panel per number of threads.

use std::fs;

use nextfree_benches::report::docs;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What would end a URL in Markdown, or mean something in it.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'&').add(b'<').add(b'>');

const LABELS: f64 = 190.0;
const PANEL: f64 = 320.0;
const LONGEST_BAR: f64 = 225.0;
const ROW: f64 = 24.0;
const TOP: f64 = 72.0;

pub struct Panel {
    pub title: String,
    /// For each row, millions of calls per second and the ratio to the baseline.
    pub bars: Vec<(f64, f64)>,
}

/// Writes the file, and a copy as a URL for rustdoc, which can't serve files.
pub fn publish(title: &str, names: &[&str], panels: &[Panel]) {
    let svg = draw(title, names, panels);
    let url = format!("data:image/svg+xml,{}", utf8_percent_encode(&svg, ESCAPED));
    fs::write(docs("rustdoc/chart.md"), format!("[performance.svg]: <{url}>\n")).unwrap();
    fs::write(docs("performance.svg"), svg).unwrap();
}

fn draw(title: &str, names: &[&str], panels: &[Panel]) -> String {
    let text = |x: f64, y: f64, style: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y}"{style}>{text}</text>"#)
    };
    let (width, height) =
        (LABELS + PANEL * panels.len() as f64, TOP + ROW * names.len() as f64 + 12.0);
    let most = panels.iter().flat_map(|panel| &panel.bars).map(|bar| bar.0).fold(0.0, f64::max);
    let top_of = |row: usize| TOP + ROW * row as f64;
    let mut lines = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="13" fill="#1f2328">"##
        ),
        format!(r##"<title>{title}</title><rect width="100%" height="100%" fill="#fff"/>"##),
        text(14.0, 26.0, r#" font-size="15" font-weight="bold""#, title),
    ];
    for (row, name) in names.iter().enumerate() {
        lines.push(text(LABELS - 10.0, top_of(row) + 13.0, r#" text-anchor="end""#, name));
    }
    for (column, panel) in panels.iter().enumerate() {
        let left = LABELS + PANEL * column as f64;
        lines.push(text(left, TOP - 12.0, r#" font-weight="bold""#, &panel.title));
        for (row, (&(millions, ratio), name)) in panel.bars.iter().zip(names).enumerate() {
            let (top, length) = (top_of(row), millions / most * LONGEST_BAR);
            let colour = if name.starts_with("nextfree") { "#1f6feb" } else { "#9198a1" };
            lines.push(format!(
                r#"<rect x="{left}" y="{top}" width="{length:.1}" height="17" fill="{colour}"/>"#
            ));
            lines.push(text(
                left + length + 6.0,
                top + 13.0,
                "",
                &format!("{millions:.0} ({ratio:.1}x)"),
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
