//! The manual's links lead somewhere, in the repository and in rustdoc.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name)));
    all.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings
        .map(|it| it.replace(['#', '`', '\''], "").trim().to_lowercase())
        .any(|it| it.replace(' ', "-") == anchor)
}

/// What follows each `open` up to `close`, outside code.
fn between(page: &str, open: &str, close: char) -> Vec<String> {
    let prose = String::from_iter(page.split('`').step_by(2));
    prose.split(open).skip(1).map(|it| it.split(close).next().unwrap().to_owned()).collect()
}

#[test]
fn every_link_has_a_file_a_heading_and_a_place_in_rustdoc() {
    let in_rustdoc = read("docs/rustdoc/links.md") + &read("docs/rustdoc/chart.md");
    for path in pages() {
        let page = read(&path);
        for target in between(&page, "](", ')') {
            let is_own_heading = target.strip_prefix('#').is_some_and(|it| has_heading(&page, it));
            assert!(is_own_heading, "{}: ({target}) is dead in rustdoc", path.display());
        }
        for label in between(&page, "][", ']') {
            let definition = format!("[{label}]: ");
            let target = page.lines().find_map(|it| it.strip_prefix(&definition)).expect(&label);
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let linked = read(path.with_file_name(file));
            assert!(anchor.is_empty() || has_heading(&linked, anchor), "{target}");
            assert!(in_rustdoc.contains(&definition), "{label} is dead in rustdoc");
        }
    }
}

#[test]
fn every_page_is_in_rustdoc() {
    let modules = read("src/lib.rs") + &read("src/manual.rs");
    for path in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(modules.contains(&format!("/{name}\"")), "{name}");
    }
}

#[test]
fn rustdoc_has_the_current_chart() {
    let link = read("docs/rustdoc/chart.md");
    let url = link.split_once(',').unwrap().1.trim_end().trim_end_matches('>');
    let svg = percent_encoding::percent_decode_str(url).decode_utf8().unwrap();
    assert_eq!(svg, read("docs/performance.svg"));
}
