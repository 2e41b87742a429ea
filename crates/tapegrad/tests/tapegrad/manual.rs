//! The manual stays whole: no code in it escapes the compiler, and its links work in the repository and in rustdoc.

use std::fs;
use std::path::{Path, PathBuf};

/// These pages are about the repository, so rustdoc leaves them out.
const FOR_CONTRIBUTORS: [&str; 2] = ["architecture", "adding-an-op"];

struct Page {
    /// The file's name without `.md`.
    name: String,
    text: String,
}

impl Page {
    fn code_blocks(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").skip(1).step_by(2)
    }

    fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }

    /// The page's line in the list of `src/manual.rs`.
    fn rustdoc_entry(&self) -> Option<&'static str> {
        include_str!("../../src/manual.rs").lines().find(|line| line.contains(&format!(" \"{}\" [", self.name)))
    }

    fn has_section(&self, section: &str) -> bool {
        let prose = self.prose();
        prose.lines().filter(|line| line.starts_with('#')).any(|heading| anchor(heading) == section)
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn pages() -> Vec<Page> {
    let read = |path: PathBuf| Page {
        name: path.file_stem().unwrap().display().to_string(),
        text: fs::read_to_string(path).unwrap(),
    };
    files(&root().join("docs"), "md").into_iter().map(read).collect()
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// The name under which both GitHub and rustdoc link to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || matches!(letter, '-' | '_')).collect()
}

/// The text between each `open` and the next `close`, outside inline code.
fn enclosed(prose: &str, open: &str, close: char) -> Vec<String> {
    let plain: String = prose.split('`').step_by(2).collect();
    plain.split(open).skip(1).filter_map(|rest| Some(rest.split_once(close)?.0.to_owned())).collect()
}

/// Splits `files#limits` into the page and the section.
fn split_target(target: &str) -> (&str, Option<&str>) {
    target.split_once('#').map_or((target, None), |(page, section)| (page, Some(section)))
}

#[test]
fn every_page_for_users_is_in_rustdoc() {
    for page in pages().iter().filter(|page| !FOR_CONTRIBUTORS.contains(&page.name.as_str())) {
        assert!(page.rustdoc_entry().is_some(), "{} is not among the pages in src/manual.rs", page.name);
    }
}

#[test]
fn every_block_of_rust_is_a_doctest_or_a_quotation() {
    let sources = ["crates", "kernels"].iter().flat_map(|folder| files(&root().join(folder), "rs"));
    let source: String = sources.map(|path| without_spaces(&fs::read_to_string(path).unwrap())).collect();

    for page in pages() {
        let name = &page.name;
        for block in page.code_blocks().filter(|block| block.starts_with("rust")) {
            match block.strip_prefix("rust,ignore") {
                Some(code) => assert!(source.contains(&without_spaces(code)), "{name} has code of its own:{code}"),
                None => assert!(page.rustdoc_entry().is_some(), "{name} is not among the pages in src/manual.rs"),
            }
        }
    }
}

#[test]
fn every_reference_works_in_the_repository_and_in_rustdoc() {
    let pages = pages();
    for page in &pages {
        for label in enclosed(&page.prose(), "][", ']') {
            let (name, section) = split_target(&label);
            let definition = format!("[{label}]: {name}.md{}", &label[name.len()..]);
            assert!(page.text.lines().any(|line| line == definition), "{} lacks the line {definition}", page.name);

            let target = pages.iter().find(|target| target.name == name);
            let target = target.unwrap_or_else(|| panic!("{} links to {label}, which is no page", page.name));
            let entry = target.rustdoc_entry().unwrap_or_else(|| panic!("{name} is not in src/manual.rs"));
            if let Some(section) = section {
                assert!(target.has_section(section), "{} links to {label}, which is no section", page.name);
                assert!(entry.contains(&format!("\"{section}\"")), "src/manual.rs does not list {label}");
            }
        }
    }
}

#[test]
fn every_inline_link_leads_somewhere() {
    let pages = pages();
    for page in &pages {
        for link in enclosed(&page.prose(), "](", ')').iter().filter(|link| !link.contains("://")) {
            let (path, section) = split_target(link);
            assert!(root().join("docs").join(path).exists(), "{} links to {link}, which is no file", page.name);

            let name = if path.is_empty() { &page.name } else { path.trim_end_matches(".md") };
            if let Some(section) = section
                && let Some(target) = pages.iter().find(|target| target.name == name)
            {
                assert!(target.has_section(section), "{} links to {link}, which is no section", page.name);
            }
        }
    }
}

/// Rustdoc cannot redirect an inline link, which would lead nowhere there.
#[test]
fn pages_in_rustdoc_link_to_each_other_by_reference() {
    for page in pages().iter().filter(|page| page.rustdoc_entry().is_some()) {
        for link in enclosed(&page.prose(), "](", ')') {
            assert!(link.starts_with('#') || link.contains("://"), "{} must link to {link} by reference", page.name);
        }
    }
}
