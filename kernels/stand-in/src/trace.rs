//! Writes what work would cost on a GPU, for `scripts/price_cuda.py` to price. Each line is a JSON object.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fmt};

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("STAND_IN_TRACE").map(PathBuf::from));

/// Whether costs are wanted, and results are not.
pub(crate) fn is_on() -> bool {
    FOLDER.is_some()
}

/// Adds a line of a `kind`, if there is a trace.
pub(crate) fn write(kind: &str, fields: &[(&str, &dyn fmt::Debug)]) {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
        FOLDER.as_ref().map(|folder| File::create(folder.join("trace.jsonl")).expect("the trace's folder is writable"))
    });
    if let Some(mut file) = FILE.as_ref() {
        let fields: String = fields.iter().map(|(name, value)| format!(", {name:?}: {value:?}")).collect();
        file.write_all(format!("{{\"kind\": {kind:?}{fields}}}\n").as_bytes()).expect("the trace is writable");
    }
}

/// Keeps the text of a module beside the trace, if there is one.
pub(crate) fn keep_module(number: usize, ptx: &str) {
    if let Some(folder) = &*FOLDER {
        fs::write(folder.join(format!("{number}.ptx")), ptx).expect("the trace's folder is writable");
    }
}
