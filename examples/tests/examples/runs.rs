//! No run overwrites another's results, or resumes with other data.

use std::fs;
use std::path::Path;
use std::process::Command;

use tapegrad::distributed::World;
use tapegrad::{Result, io};
use tapegrad_examples::RunFolder;

const CLASSIFY: &str = env!("CARGO_BIN_EXE_classify");
const GPT: &str = env!("CARGO_BIN_EXE_gpt");
const GP: &str = env!("CARGO_BIN_EXE_gp");

/// What a program prints when it succeeds, or its complaint.
fn run(folder: &Path, program: &str, arguments: &str) -> std::result::Result<String, String> {
    let output = Command::new(program).current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
fn assert_refused(folder: &Path, program: &str, arguments: &str, cause: &str) {
    let complaint = run(folder, program, arguments).unwrap_err();
    assert!(complaint.contains(cause), "{complaint}");
}

/// Ten samples in two classes. Tables with another `first` value agree in their shape, classes and greatest value.
fn write_table(path: impl AsRef<Path>, first: u8) -> Result<()> {
    Ok(fs::write(path, format!("x,label\n{first},a\n9,b\n{}", "1,a\n9,b\n".repeat(4)))?)
}

#[test]
fn each_run_gets_a_new_folder_and_the_last_one_is_resumed_and_predicts() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    write_table(folder.join("table.csv"), 1)?;
    let saved = |run: &str| fs::read(folder.join("runs").join(run).join("checkpoint.safetensors")).unwrap();
    run(folder, CLASSIFY, "--data table.csv --epochs 1").unwrap();
    let first = saved("classify");
    assert!(run(folder, CLASSIFY, "--data table.csv --epochs 2").unwrap().contains("classify-2"));

    // This is what a run leaves that fails before it has saved anything.
    fs::create_dir(folder.join("runs/classify-3"))?;
    let resumed = run(folder, CLASSIFY, "--data table.csv --epochs 3 --resume").unwrap();
    assert!(resumed.contains("epoch 3/3") && !resumed.contains("epoch 2/3"), "{resumed}");
    assert!(saved("classify") == first);

    fs::write(folder.join("runs/classify/checkpoint.safetensors"), "not the last")?;
    run(folder, CLASSIFY, "--predict table.csv").unwrap();
    Ok(())
}

#[test]
fn a_folder_that_holds_a_run_or_cannot_be_written_to_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    write_table(folder.join("table.csv"), 1)?;
    for (program, arguments, out) in [
        (CLASSIFY, "--data table.csv --epochs 1", "."),
        (GPT, "--steps 1 --batch-size 1 --tokens 1", "gpt"),
        (GP, "--points 5 --steps 1", "gp"),
    ] {
        assert_refused(folder, program, &format!("{arguments} --out table.csv/run"), "cannot be written to");
        run(folder, program, &format!("{arguments} --out {out}")).unwrap();
        assert_refused(folder, program, &format!("{arguments} --out {out}"), "already holds a run");
    }

    // Sampling writes nothing. Resuming without a checkpoint would replace the weights.
    run(folder, GPT, "--weights gpt/weights.safetensors --tokens 1 --out gpt").unwrap();
    fs::remove_file(folder.join("gpt/checkpoint.safetensors"))?;
    assert_refused(folder, GPT, "--steps 1 --out gpt --resume", "already holds a run");

    let busy = RunFolder::open("gp", Some(&folder.join("busy")), false, &World::alone())?;
    assert_refused(folder, GP, "--out busy", "another run is writing");
    drop(busy);
    run(folder, GP, "--points 5 --steps 1 --out busy").unwrap();
    Ok(())
}

#[test]
fn resuming_with_other_data_is_refused_if_the_checkpoint_can_tell() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    for (name, first) in [("first", 1), ("moved", 1), ("other", 2)] {
        write_table(folder.join(format!("{name}.csv")), first)?;
        fs::write(folder.join(format!("{name}.txt")), format!("{first}{}", " and so on".repeat(20)))?;
    }
    for (program, flags, extension) in
        [(CLASSIFY, "--epochs 1 --data", "csv"), (GPT, "--steps 1 --batch-size 1 --tokens 1 --text", "txt")]
    {
        let arguments = |name: &str| format!("--resume --out {extension} {flags} {name}.{extension}");
        run(folder, program, &arguments("first")).unwrap();
        assert_refused(folder, program, &arguments("other"), "trained on other data");
        run(folder, program, &arguments("moved")).unwrap();

        let path = folder.join(extension).join("checkpoint.safetensors");
        let mut metadata = io::load_metadata(&path)?;
        assert!(metadata.remove("data.crc32").is_some());
        io::save_with(&path, &io::load(&path)?, |o| metadata.iter().fold(o, |o, (key, text)| o.metadata(key, text)))?;
        run(folder, program, &arguments("first")).unwrap();
    }
    Ok(())
}
