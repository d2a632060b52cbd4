//! Imports run one way. The order is that of `src/lib.rs`, in which a blank line parts two layers.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::files_in;

/// The first name of each path that starts with `prefix`, through any braces.
fn named_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let word =
        |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let mut names = Vec::new();
    for rest in code.match_indices(prefix).map(|(at, _)| &code[at + prefix.len()..]) {
        let mut depth = 0;
        names.push(word(rest));
        for (at, sign) in rest.char_indices() {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            match (depth, sign) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn no_module_uses_one_above_it_and_only_the_gateway_knows_axum() {
    let rows = include_str!("../../src/lib.rs").split("\n\n").enumerate();
    let modules = |(layer, row): (usize, &'static str)| {
        row.lines().filter_map(move |line| Some((line.strip_prefix("mod ")?.strip_suffix(';')?, layer)))
    };
    let layers = BTreeMap::from_iter(rows.flat_map(modules));
    let (source, mut imports, mut faults) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0, Vec::new());
    for file in files_in(&source) {
        let (code, path) = (fs::read_to_string(&file).unwrap(), file.strip_prefix(&source).unwrap());
        let own = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&own) {
            continue;
        }
        let root_from_here = "super::".repeat(path.iter().count());
        let outside_tests = code.split("\nmod tests {").next().unwrap();
        for used in [named_after(&code, "crate::"), named_after(outside_tests, &root_from_here)].concat() {
            imports += 1;
            if used != own && layers.get(used).is_some_and(|layer| *layer <= layers[own]) {
                faults.push(format!("{} uses {used}", path.display()));
            }
        }
        if own != "gateway" && code.contains("axum::") {
            faults.push(format!("{} uses axum", path.display()));
        }
    }
    assert!(imports > 500 && faults.is_empty(), "of {imports} imports: {faults:#?}");
}

#[test]
fn imports_are_found_however_they_are_written() {
    let code = "use crate::{\n    a::{x, y},\n    b,\n};\nfn f() { crate::c::g(z, w) }";
    assert_eq!(named_after(code, "crate::"), ["a", "b", "c"]);
}
