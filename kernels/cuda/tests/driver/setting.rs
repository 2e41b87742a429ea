//! Builds libraries that have only NVIDIA's names, and runs a test in a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

/// Gives the child process the folder that its parent prepared.
const FOLDER_VARIABLE: &str = "TAPEGRAD_TEST_FOLDER";

/// Runs `test` in a child process, since a process chooses each library only once. `prepare` runs first, in the
/// parent: it fills a temporary folder, which both are given, and sets the child's environment.
pub(crate) fn in_own_process(prepare: impl FnOnce(&Path, &mut Command), test: impl FnOnce(&Path)) {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return test(Path::new(&folder));
    }
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().canonicalize().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().expect("a test's thread has its name")]);
    child.env(FOLDER_VARIABLE, &folder).env_remove("LD_LIBRARY_PATH");
    prepare(&folder, &mut child);
    let output = child.output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}{errors}");
}

/// A folder of such libraries. Each tells the folder's release, so a test can see which copies were put together.
pub(crate) struct Installation {
    pub(crate) folder: PathBuf,
    release: u32,
}

impl Installation {
    pub(crate) fn new(folder: PathBuf, release: u32) -> Self {
        fs::create_dir_all(&folder).unwrap();
        Self { folder, release }
    }

    /// Compiles `source` into the library `name`, which asks the loader for the libraries `needs` by name.
    pub(crate) fn build(&self, name: &str, source: &str, needs: &[PathBuf]) -> PathBuf {
        let stem = name.trim_start_matches("lib").split('.').next().unwrap();
        let library = self.folder.join(name);
        let mut compiler = Command::new("g++");
        compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{name}")]);
        compiler.args([format!("-DNAME={stem}"), format!("-DRELEASE={}", self.release)]);
        compiler.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/driver").join(source));
        assert!(compiler.args(needs).arg("-o").arg(&library).status().unwrap().success());
        library
    }

    pub(crate) fn with_cublas(self) -> Self {
        let lt = self.build("libcublasLt.so.13", "part.cpp", &[]);
        self.build("libcublas.so.13", "cublas.cpp", &[lt]);
        self
    }

    pub(crate) fn with_cudnn(self) -> Self {
        self.build("libcudnn_engines_precompiled.so.9", "part.cpp", &[]);
        self.build("libcudnn.so.9", "cudnn.cpp", &[]);
        self
    }
}
