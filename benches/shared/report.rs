//! Tables for `docs/performance.md`.

use std::fs;
use std::path::PathBuf;

pub fn docs(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", file].iter().collect()
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    [name.to_owned()].into_iter().chain(cells).collect()
}

/// Prints a table, and puts it between `<!-- name -->` and `<!-- /name -->` if the page has those.
pub fn publish(name: &str, header: &[String], rows: &[Vec<String>]) {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let rule = format!("|---|{}\n", "--:|".repeat(header.len() - 1));
    let table = line(header) + &rule + &rows.iter().map(|it| line(it)).collect::<String>();
    println!("{table}");

    let path = docs("performance.md");
    let page = fs::read_to_string(&path).unwrap();
    let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let Some((before, rest)) = page.split_once(&open) else { return };
    let (_, after) = rest.split_once(&close).expect("the table's place has an end");
    fs::write(path, [before, &open, &table, &close, after].concat()).unwrap();
}
