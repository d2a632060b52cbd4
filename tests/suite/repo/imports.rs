//! Checks that imports run one way. `src/lib.rs` lists the top-level modules in order, with a blank line between
//! layers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility, visit::Visit};

use crate::support::files_in;

/// A path from the root of the crate, such as `["push", "mailbox"]`.
type ItemPath = Vec<String>;

/// The paths that one source file names, outside its tests.
#[derive(Default)]
struct SourceFile {
    used: Vec<ItemPath>,
    re_exported: Vec<ItemPath>,
}

impl Visit<'_> for SourceFile {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            let paths =
                if let Visibility::Inherited = item.vis { &mut self.used } else { &mut self.re_exported };
            flatten(&item.tree, Vec::new(), paths);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_for_tests(&item.attrs) {
            syn::visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let is_test =
        |attribute: &Attribute| attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test");
    attributes.iter().any(|attribute| attribute.path().is_ident("cfg") && is_test(attribute))
}

fn flatten(tree: &UseTree, prefix: ItemPath, paths: &mut Vec<ItemPath>) {
    let with = |name: &syn::Ident| [prefix.clone(), vec![name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, with(&path.ident), paths),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, prefix.clone(), paths)),
        UseTree::Name(name) => paths.push(with(&name.ident)),
        UseTree::Rename(rename) => paths.push(with(&rename.ident)),
        UseTree::Glob(_) => paths.push(prefix),
    }
}

struct Crate(BTreeMap<ItemPath, SourceFile>);

impl Crate {
    fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let parse = |(module, code): (String, String)| {
            let mut file = SourceFile::default();
            file.visit_file(&syn::parse_file(&code).unwrap());
            (module.split('/').map(String::from).collect(), file)
        };
        Self(files.into_iter().map(parse).collect())
    }

    fn tidings() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let read = |file: &Path| {
            let module = file.strip_prefix(&source).unwrap().with_extension("");
            (module.display().to_string(), fs::read_to_string(file).unwrap())
        };
        let is_module = |file: &&std::path::PathBuf| {
            file.extension().is_some_and(|ending| ending == "rs")
                && !file.ends_with("lib.rs")
                && !file.ends_with("main.rs")
        };
        Self::parse(files_in(&source).iter().filter(is_module).map(|file| read(file)))
    }

    /// The file that defines what `path` names in the file `from`, through any re-exports. `None` for another crate.
    fn definer(&self, from: &[String], path: &[String]) -> Option<ItemPath> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if index == 0 => return None,
                _ => {
                    let re_exported = &self.0.get(&module)?.re_exported;
                    let origin = re_exported.iter().find(|path| path.len() > 1 && path.last() == Some(name));
                    return origin.map_or(Some(module.clone()), |path| self.definer(&module, path));
                }
            }
        }
        Some(module)
    }

    fn imports(&self) -> BTreeMap<&ItemPath, BTreeSet<ItemPath>> {
        let of = |module: &ItemPath, file: &SourceFile| {
            file.used
                .iter()
                .filter_map(|path| self.definer(module, path))
                .filter(|used| used != module)
                .collect()
        };
        self.0.iter().map(|(module, file)| (module, of(module, file))).collect()
    }

    /// The files that import themselves by way of others.
    fn files_in_circles(&self) -> Vec<String> {
        let imports = self.imports();
        let reaches_itself = |module: &ItemPath| {
            let mut seen = BTreeSet::new();
            let mut pending = Vec::from_iter(&imports[module]);
            while let Some(used) = pending.pop() {
                if seen.insert(used) {
                    pending.extend(&imports[used]);
                }
            }
            seen.contains(module)
        };
        self.0.keys().filter(|module| reaches_itself(module)).map(|module| module.join("/")).collect()
    }
}

#[test]
fn no_module_imports_one_above_it() {
    let rows = include_str!("../../../src/lib.rs").split("\n\n").enumerate();
    let modules = |(layer, row): (usize, &'static str)| {
        row.lines().filter_map(move |line| Some((line.strip_prefix("mod ")?.strip_suffix(';')?, layer)))
    };
    let layers = BTreeMap::from_iter(rows.flat_map(modules));
    let tidings = Crate::tidings();
    let mut checked = 0;
    for (module, imports) in tidings.imports() {
        for used in imports.iter().filter(|used| used[0] != module[0]) {
            assert!(layers[&*used[0]] > layers[&*module[0]], "{module:?} imports {used:?}");
            checked += 1;
        }
    }
    assert!(checked > 500, "only {checked} imports were found");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(Crate::tidings().files_in_circles(), [""; 0]);
}

#[test]
fn only_the_gateway_knows_axum() {
    let knows_axum = |file: &SourceFile| file.used.iter().any(|path| path[0] == "axum");
    let files = Crate::tidings().0;
    let modules =
        BTreeSet::from_iter(files.iter().filter(|(_, file)| knows_axum(file)).map(|(module, _)| &module[0]));
    assert_eq!(Vec::from_iter(modules), ["gateway"]);
}

#[test]
fn a_circle_is_found_through_re_exports_and_qualified_paths() {
    let files = [
        ("a", "mod one; mod two; pub use one::One; pub use two::Two;"),
        ("a/one", "use crate::{b::{self, B}};"),
        ("a/two", "use super::One; #[cfg(test)] mod tests { use crate::c; }"),
        ("b", "fn make() { crate::a::One::new() }"),
        ("c", "use crate::a::Two;"),
    ];
    let example = Crate::parse(files.map(|(module, code)| (module.to_owned(), code.to_owned())));
    assert_eq!(example.files_in_circles(), ["a/one", "b"]);
}
