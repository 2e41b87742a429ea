//! The benchmark's command line, which `compare.py` relies on.

use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tapegrad-bench")).args(arguments).output().unwrap()
}

#[test]
fn a_step_prints_its_name_and_a_number() {
    let output = String::from_utf8(bench(&["tiny", "--seconds", "0"]).stdout).unwrap();
    assert!(output.strip_prefix("tiny ").is_some_and(|rest| rest.trim().parse::<f64>().is_ok()), "{output}");
}

#[test]
fn an_unknown_step_is_answered_with_the_known_ones() {
    let output = bench(&["vgg"]);
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("resnet"));
}
