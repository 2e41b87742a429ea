//! For tests of what a whole process shares: its settings, its limits and its resident memory.

use std::process::Command;
use std::{env, thread};

const IS_CHILD: &str = "TAPEGRAD_TEST_CHILD";

/// Starts the calling test again in a process of its own, with some environment variables, and runs `body` there.
pub(crate) fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let thread = thread::current();
    let test = thread.name().expect("the harness names a thread after its test");
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", test]).env(IS_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
}
