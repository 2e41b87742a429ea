//! The documentation of `Tensor` groups its methods under headings, and its index lists them all.
//!
//! A macro that declares methods takes its heading as `//! # Heading`, and does not compile without one.

use std::fs;
use std::path::Path;

const INDEX: &str = include_str!("../../src/tensor.md");

/// The source of a module, with each submodule in place of its declaration. Rustdoc lists `impl` blocks in this order.
fn expanded(file: &Path) -> String {
    let mut source = String::new();
    for line in fs::read_to_string(file).unwrap().lines() {
        let item = line.trim_start_matches("pub(crate) ").trim_start_matches("pub ");
        if let Some(name) = item.strip_prefix("mod ").and_then(|rest| rest.strip_suffix(';')) {
            let folder = file.with_file_name(name);
            source += &expanded(&if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") });
        } else {
            source += line;
            source.push('\n');
        }
    }
    source
}

fn crate_source() -> String {
    expanded(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"))
}

/// The fragment that rustdoc gives a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(',', "").replace(' ', "-")
}

#[test]
fn every_block_of_public_methods_has_a_heading() {
    let source = crate_source();
    let blocks: Vec<_> = source.match_indices("\nimpl Tensor {\n").collect();
    assert!(!blocks.is_empty());
    for (start, _) in blocks {
        let (block, _) = source[start..].split_once("\n}\n").unwrap();
        let mut methods = block.split("\n\n").filter(|item| !item.contains("#[doc(hidden)]")).flat_map(str::lines);
        if let Some(method) = methods.find(|line| line.starts_with("    pub fn ")) {
            let line_above = source[..start].lines().next_back().unwrap();
            assert!(line_above.starts_with("/// # "), "this method's `impl Tensor` needs a `/// # Heading`:\n{method}");
        }
    }
}

#[test]
fn the_index_links_to_every_heading_in_order() {
    let source = crate_source();
    let lines: Vec<&str> = source.lines().collect();
    let headings = lines.iter().zip(&lines[1..]).filter_map(|(line, next)| match *next {
        "impl Tensor {" => line.strip_prefix("/// # "),
        _ => line.strip_prefix("    //! # "),
    });
    let expected: Vec<String> = headings.map(|heading| format!("- [{heading}](#{})", anchor(heading))).collect();
    let entries = INDEX.lines().filter(|line| line.starts_with("- ["));
    let listed: Vec<&str> = entries.map(|line| line.split_once(':').unwrap().0).collect();
    for (position, entry) in expected.iter().enumerate() {
        assert_eq!(listed.get(position), Some(&entry.as_str()), "the index in src/tensor.md is out of date");
        assert!(!expected[..position].contains(entry), "two blocks have one heading, and so one anchor: {entry}");
    }
    assert_eq!(listed.len(), expected.len(), "the index in src/tensor.md lists a heading that does not exist");
}
