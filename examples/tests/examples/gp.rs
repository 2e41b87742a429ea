use std::process::Command;

#[test]
fn gp_recovers_the_curve_and_plots_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gp"));
    let output = command.args(["--points", "40", "--steps", "40"]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let figure = |name: &str| text.split_whitespace().skip_while(|&word| word != name).nth(1).unwrap().parse::<f64>();
    assert!((0.08..0.25).contains(&figure("noise").unwrap()) && figure("error").unwrap() < 0.2, "{text}");
    assert!(std::fs::read_to_string(folder.path().join("runs/gp/posterior.svg")).unwrap().contains("Posterior"));
}
