//! Imports in `src` run one way, between folders and between the files of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The names of a module and those around it, from the crate's root.
type ModulePath = Vec<String>;

/// The code of each module, without comments and unit tests.
fn sources() -> BTreeMap<ModulePath, String> {
    fn read(path: &Path, mut module: ModulePath, found: &mut BTreeMap<ModulePath, String>) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if !["src", "lib", "mod"].contains(&name) {
            module.push(name.to_owned());
        }
        if path.is_dir() {
            fs::read_dir(path)
                .unwrap()
                .for_each(|it| read(&it.unwrap().path(), module.clone(), found));
        } else if name != "tests" && path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.map(|line| line.split("//").next().unwrap());
            found.insert(module, Vec::from_iter(code).join("\n"));
        }
    }
    let mut found = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../src"), Vec::new(), &mut found);
    found
}

/// Words, and every other character by itself.
fn tokens(code: &str) -> Vec<&str> {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let (mut rest, mut tokens) = (code.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|it| !is_word(it)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(word.max(first.len_utf8()));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

/// Adds the paths of a tree such as `a::{b, c::d}` to `found`, and returns the tokens after it.
fn expand<'t>(
    mut path: ModulePath,
    tree: &'t [&'t str],
    found: &mut Vec<ModulePath>,
) -> &'t [&'t str] {
    let mut rest = &tree[1..];
    match tree[0] {
        "{" => {
            while rest[0] != "}" {
                rest = match rest[0] {
                    "," => &rest[1..],
                    "as" => &rest[2..],
                    _ => expand(path.clone(), rest, found),
                };
            }
            return &rest[1..];
        }
        "crate" => path.clear(),
        "super" => _ = path.pop(),
        "self" => {}
        name => path.push(name.to_owned()),
    }
    match rest {
        [":", ":", next @ ..] if next[0] != "<" => expand(path, next, found),
        _ => {
            found.push(path);
            rest
        }
    }
}

/// Each path in the code of `module` that begins with `crate`, `super` or `self`, from the root.
fn paths(module: &[String], code: &str) -> Vec<ModulePath> {
    let (tokens, mut found) = (tokens(code), Vec::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = match rest {
            ["crate" | "super" | "self", ":", ":", ..] => expand(module.to_vec(), rest, &mut found),
            _ => &rest[1..],
        };
    }
    found
}

fn has_only_mod_and_use(code: &str) -> bool {
    let lines = code.lines().filter(|line| !line.starts_with('#'));
    Vec::from_iter(lines).join("\n").split(';').all(|item| {
        let mut words = tokens(item).into_iter();
        let keyword = words.find(|it| !["pub", "(", "crate", "super", ")"].contains(it));
        matches!(keyword, None | Some("mod" | "use"))
    })
}

/// Which files and folders in `folder` each uses. `mod` stands for the code in its `mod.rs`.
fn imports_within(
    folder: &[String],
    sources: &BTreeMap<ModulePath, String>,
) -> BTreeMap<String, BTreeSet<String>> {
    let index = &sources[folder];
    let (exports, is_file) = (paths(folder, index), !has_only_mod_and_use(index));
    let child = |path: &[String]| {
        let name = path.strip_prefix(folder)?.first()?;
        sources.contains_key(&path[..=folder.len()]).then(|| name.clone())
    };
    let home = |path: &ModulePath| {
        let name = path.strip_prefix(folder)?.first()?;
        let exporter = || child(exports.iter().find(|it| it.last() == Some(name))?);
        child(path).or_else(|| if is_file { Some("mod".to_owned()) } else { exporter() })
    };
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, code) in sources.iter().filter(|(it, _)| it.starts_with(folder)) {
        let Some(user) = child(module).or(is_file.then(|| "mod".to_owned())) else { continue };
        let used = paths(module, code).into_iter().filter_map(|path| home(&path));
        imports.entry(user.clone()).or_default().extend(used.filter(|it| *it != user));
    }
    imports
}

/// What is left once everything that uses nothing, or that nothing uses, has been taken away.
fn cycles(mut imports: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    loop {
        let before = imports.clone();
        imports.retain(|user, used| {
            used.retain(|it| before.contains_key(it));
            !used.is_empty() && before.values().any(|it| it.contains(user))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn a_folder_uses_only_those_above_it() {
    let sources = sources();
    let root = tokens(&sources[&Vec::new()]);
    let order = Vec::from_iter(root.windows(2).filter(|it| it[0] == "mod").map(|it| it[1]));
    let place = |name: &str| order.iter().position(|&it| it == name);
    for (module, code) in sources.iter().filter(|(module, _)| !module.is_empty()) {
        for path in paths(module, code) {
            let is_above = place(&path[0]).is_some_and(|it| Some(it) <= place(&module[0]));
            assert!(is_above, "{} uses {}", module.join("::"), path.join("::"));
        }
    }
}

#[test]
fn the_files_of_a_folder_form_no_cycle() {
    let sources = sources();
    let folders = sources.keys().filter(|it| !it.is_empty());
    let found = folders.map(|it| (it.join("::"), cycles(imports_within(it, &sources))));
    let found = Vec::from_iter(found.filter(|(_, cycles)| !cycles.is_empty()));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_through_code_in_mod_rs() {
    let files_in_cycle = |index: &str, first: &str| {
        let files = [("f", index), ("f a", first), ("f b", "use crate::f::{a::{A, X as Y}};")];
        let module = |path: &str| Vec::from_iter(path.split(' ').map(str::to_owned));
        let sources = files.map(|(path, code)| (module(path), code.to_owned())).into();
        Vec::from_iter(cycles(imports_within(&module("f"), &sources)).into_keys())
    };
    let index = "mod a; mod b; pub(crate) use self::b::B;";
    assert_eq!(files_in_cycle(index, "use crate::other::B;"), [""; 0]);
    assert_eq!(files_in_cycle(index, "use super::B;"), ["a", "b"]);
    assert_eq!(
        files_in_cycle(&format!("{index} struct C(B);"), "use super::C;"),
        ["a", "b", "mod"]
    );
}

#[test]
fn the_packed_word_can_be_read_alone() {
    for (module, code) in sources().iter().filter(|(it, _)| it.starts_with(&["packed".into()])) {
        for path in paths(module, code) {
            let is_basic = ["sync", "time", "error", "policy", "packed"].contains(&&*path[0]);
            assert!(is_basic, "{} uses {}", module.join("::"), path.join("::"));
        }
    }
}

#[test]
fn no_lint_is_allowed_for_a_whole_module() {
    for (module, code) in sources() {
        for rest in code.split('#').skip(1).map(tokens) {
            let (attribute, item) =
                rest.split_at(rest.iter().position(|&it| it == "]").unwrap_or(0));
            let allows = attribute.windows(2).any(|it| it == ["allow", "("]);
            let mut head = item.iter().take_while(|it| !["{", ";"].contains(it));
            let is_wide = attribute.first() == Some(&"!") || head.any(|&it| it == "mod");
            assert!(!(allows && is_wide), "crate::{}: #{}]", module.join("::"), attribute.concat());
        }
    }
}

#[test]
fn every_atomic_comes_from_sync() {
    for (module, code) in sources().iter().filter(|(module, _)| **module != ["sync"]) {
        let names_one = tokens(code).iter().any(|it| ["atomic", "portable_atomic"].contains(it));
        assert!(!names_one, "crate::{}", module.join("::"));
    }
}

/// The name of the field, static or type that `line` declares, if that holds an atomic.
fn declared_atomic(line: &str) -> Option<&str> {
    let is_atomic = |it: &str| {
        it.starts_with("Atomic") || it.starts_with("ArcSwap") || ["StaticU64", "Hint"].contains(&it)
    };
    let tokens = tokens(line);
    let at = tokens.iter().position(|it| is_atomic(it))?;
    let is_use = tokens[..at].iter().any(|it| ["use", "fn", "let", "&"].contains(it));
    if is_use || tokens.get(at + 1) == Some(&":") {
        return None;
    }
    tokens[..at].windows(2).find_map(|pair| match *pair {
        ["struct" | "type", name] | [name, ":"] => Some(name),
        _ => None,
    })
}

#[test]
fn every_atomic_is_in_the_table_of_what_loom_covers() {
    let lines = ["pub(super) a: [AtomicU64; 2],", "struct B(Hint);", "c: AtomicU64::new(0),"];
    assert_eq!(lines.map(declared_atomic), [Some("a"), Some("B"), None]);

    let page = include_str!("../docs/verification.md");
    for (module, code) in sources().iter().filter(|(module, _)| **module != ["sync"]) {
        let file = module.join("/");
        let rows = page.lines().filter_map(|row| row.strip_prefix(&format!("| `{file}` |")));
        let named = String::from_iter(rows.filter_map(|row| row.split('|').next()));
        for name in code.lines().filter_map(declared_atomic) {
            let is_named = named.contains(&format!("`{name}`"));
            assert!(is_named, "docs/verification.md has no row for `{name}` in src/{file}.rs");
        }
    }
}
