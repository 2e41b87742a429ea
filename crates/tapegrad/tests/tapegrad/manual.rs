//! No code in the manual escapes the compiler: a block is a doctest, or else is quoted from the source.

use std::fs;
use std::path::{Path, PathBuf};

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_block_of_rust_is_a_doctest_or_a_quotation() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let sources = ["crates", "kernels"].iter().flat_map(|folder| files(&root.join(folder), "rs"));
    let source: String = sources.map(|path| without_spaces(&fs::read_to_string(path).unwrap())).collect();

    for page in files(&root.join("docs"), "md") {
        let (name, text) = (page.file_name().unwrap().display(), fs::read_to_string(&page).unwrap());
        let is_doctest = include_str!("../../src/lib.rs").contains(&format!("docs/{name}"));
        for block in text.split("```").skip(1).step_by(2).filter(|block| block.starts_with("rust")) {
            match block.strip_prefix("rust,ignore") {
                Some(code) => assert!(source.contains(&without_spaces(code)), "{name} has code of its own:{code}"),
                None => assert!(is_doctest, "{name} is not among the pages in lib.rs"),
            }
        }
    }
}
