//! A tree as an outline of dtypes and shapes.

use std::fmt;

use crate::{Tensor, Tree};

/// Levels below this are shown as the rest of a dotted path, so that no path can make `outline` overflow the stack.
const MOST_LEVELS: usize = 64;

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut leaves: Vec<_> =
            self.iter().map(|(path, leaf)| (path.splitn(MOST_LEVELS, '.').collect(), leaf)).collect();
        leaves.sort_by(|a: &Leaf<'_>, b| a.0.cmp(&b.0));
        f.write_str("Tree")?;
        outline(f, &leaves, 0, "")
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The keys of a path, and its tensor.
type Leaf<'a> = (Vec<&'a str>, &'a Tensor);

fn outline(f: &mut fmt::Formatter<'_>, leaves: &[Leaf<'_>], level: usize, indent: &str) -> fmt::Result {
    let mut groups = leaves.chunk_by(|a, b| a.0[level] == b.0[level]).peekable();
    while let Some(mut group) = groups.next() {
        let (joint, line) = if groups.peek().is_some() { ("├──", "│  ") } else { ("└──", "   ") };
        let (keys, leaf) = &group[0];
        write!(f, "\n{indent}{joint} {}", keys[level])?;
        if keys.len() == level + 1 {
            write!(f, ": {} {:?}", leaf.dtype(), leaf.shape())?;
            if !leaf.device().is_cpu() {
                write!(f, " on {}", leaf.device())?;
            }
            group = &group[1..];
        }
        outline(f, group, level + 1, &format!("{indent}{line} "))?;
    }
    Ok(())
}
