//! Imports in `src` run one way, and the layers see only the verbs.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules, in the order in which `lib.rs` declares them.
fn modules() -> Vec<&'static str> {
    let declared =
        include_str!("../src/lib.rs").lines().map(|line| line.trim_start_matches("pub "));
    declared.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each line of a module's code, leaving out comments and unit tests.
fn code(module: &str) -> Vec<(PathBuf, String)> {
    let paths = files(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
    let sources =
        paths.into_iter().filter(|it| it.exists() && !it.to_string_lossy().ends_with("tests.rs"));
    let lines = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().take_while(|line| *line != "mod tests {");
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        Vec::from_iter(code.map(|line| (path.clone(), line.to_owned())))
    };
    let code = Vec::from_iter(sources.flat_map(lines));
    assert!(!code.is_empty(), "{module} has no code");
    code
}

fn forbid(modules: &[&str], words: &[&str]) {
    for (path, line) in modules.iter().flat_map(|module| code(module)) {
        assert!(!words.iter().any(|word| line.contains(word)), "{}: {line}", path.display());
    }
}

fn first_layer() -> usize {
    modules().iter().position(|&module| module == "wait").unwrap()
}

#[test]
fn a_module_uses_only_those_above_it() {
    let modules = modules();
    for (index, module) in modules.iter().enumerate() {
        for (path, line) in code(module) {
            for rest in line.split("crate::").skip(1) {
                let used =
                    rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
                assert!(modules[..=index].contains(&used), "{}: {line}", path.display());
            }
        }
    }
}

#[test]
fn the_core_has_no_gate_for_a_layer() {
    forbid(&modules()[..first_layer()], &[r#""keyed""#, r#""tower""#, r#""redis""#]);
}

#[test]
fn the_layers_see_no_ticks_or_tickets() {
    let layers = &modules()[first_layer()..];
    forbid(layers, &["Ticks", ".ticket", ".scale."]);
    // A table stores states, so it hands them to the arithmetic. It can't look inside.
    forbid(
        &Vec::from_iter(layers.iter().copied().filter(|&it| it != "keyed")),
        &["crate::algorithm"],
    );
}

#[test]
fn every_atomic_comes_from_sync() {
    forbid(&modules()[1..], &["sync::atomic", "portable_atomic"]);
}

#[test]
fn few_files_are_loose() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    assert!(entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count() <= 12);
}
