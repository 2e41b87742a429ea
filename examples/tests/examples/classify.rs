use std::fs;
use std::path::Path;
use std::process::Command;

use tapegrad::data::save_image;
use tapegrad::prelude::*;

const DIGITS: &str = include_str!("../../src/bin/classify/digits.csv");

fn classify(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_classify"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_learns(folder: &Path, arguments: &str) {
    let output = output(&mut classify(folder, arguments));
    let accuracy: f64 = output.lines().last().unwrap().strip_prefix("test accuracy ").unwrap().parse().unwrap();
    assert!(accuracy > 0.85, "{output}");
}

/// The first zeros and ones: each one's pixels, and its digit.
fn samples() -> Vec<(Vec<u8>, u8)> {
    let rows = DIGITS.lines().map(|line| line.split(',').map(|cell| cell.parse::<u8>().unwrap()).collect::<Vec<_>>());
    rows.filter(|row| row[64] < 2).take(20).map(|row| (row[..64].to_vec(), row[64])).collect()
}

#[cfg(unix)]
fn write_csv(folder: &Path) -> Result<()> {
    let line = |(pixels, digit): &(Vec<u8>, u8)| {
        format!("{}, {}\n", ["zero", "one"][*digit as usize], format!("{pixels:?}").trim_matches(['[', ']']))
    };
    Ok(fs::write(
        folder.join("digits.csv"),
        format!("Label{}\n", ",pixel".repeat(64)) + &String::from_iter(samples().iter().map(line)),
    )?)
}

#[test]
fn it_learns_from_pictures_and_predicts() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (index, (pixels, digit)) in samples().iter().enumerate() {
        let class = folder.path().join(format!("pictures/<{digit}>"));
        fs::create_dir_all(&class)?;
        save_image(class.join(format!("{index}.png")), &Tensor::from_slice(pixels, [8, 8])?.mul(15)?)?;
    }
    fs::write(folder.path().join("pictures/class_to_idx.json"), "{}")?;
    assert_learns(folder.path(), "--data pictures --epochs 12 --out run");
    assert!(fs::read_to_string(folder.path().join("run/training.svg"))?.contains("Accuracy"));
    let predictions = output(&mut classify(folder.path(), "--out run --predict pictures/<0>/0.png pictures/<1>/1.png"));
    assert!(predictions.contains("0.png: <0> (") && predictions.contains("1.png: <1> ("), "{predictions}");
    Ok(())
}

#[test]
fn it_learns_from_idx_files_and_names_a_damaged_one() -> Result<()> {
    let (folder, (pixels, digits)): (_, (Vec<_>, Vec<_>)) = (tempfile::tempdir()?, samples().into_iter().unzip());
    let labels = [b"\0\0\x08\x01\0\0\0\x14", &digits[..]].concat();
    fs::write(
        folder.path().join("train-images-idx3-ubyte"),
        [b"\0\0\x08\x03\0\0\0\x14\0\0\0\x08\0\0\0\x08", &pixels.concat()[..]].concat(),
    )?;
    let complaint = |data| String::from_utf8(classify(folder.path(), data).output().unwrap().stderr).unwrap();
    assert!(complaint("--data absent").starts_with("error: absent: "));
    assert!(complaint("--data .").contains("lacks an IDX file such as train-labels"));
    fs::write(folder.path().join("train-labels-idx1-ubyte"), &labels[..20])?;
    assert!(complaint("--data .").contains("train-labels-idx1-ubyte: it is cut short"));
    fs::write(folder.path().join("train-labels-idx1-ubyte"), labels)?;
    assert_learns(folder.path(), "--data . --epochs 12");
    Ok(())
}

#[test]
fn similar_labels_need_a_decision() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("pets.csv"), format!("x,label\n{}", "1,cat\n2,Cat\n2,ｃat.\n3,7\n4,7.0\n".repeat(2)))?;
    let complaint = String::from_utf8(classify(folder.path(), "--data pets.csv").output()?.stderr).unwrap();
    assert!(complaint.contains("sample 2 is labelled \"Cat\", and an earlier one \"cat\""), "{complaint}");
    for (choice, classes) in [("merge", "in 2 classes"), ("keep", "in 4 classes")] {
        let arguments = format!("--data pets.csv --epochs 1 --similar-labels {choice}");
        assert!(output(&mut classify(folder.path(), &arguments)).contains(classes));
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_run_that_is_stopped_or_killed_and_resumed_ends_with_the_same_bytes_on_any_threads() -> Result<()> {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let folder = tempfile::tempdir()?;
    write_csv(folder.path())?;
    assert_learns(folder.path(), "--data digits.csv --epochs 12 --out whole");
    let resume = || classify(folder.path(), "--data digits.csv --epochs 12 --out pieces --resume");
    for (signal, threads) in [("-INT", "2"), ("-KILL", "5")] {
        let mut child =
            resume().env("TAPEGRAD_THREADS", threads).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.nth(2);
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status()?;
        child.wait()?;
    }
    output(resume().env("TAPEGRAD_THREADS", "1"));
    let bytes = |run: &str| fs::read(folder.path().join(run).join("checkpoint.safetensors"));
    assert!(bytes("whole")? == bytes("pieces")?);
    Ok(())
}
