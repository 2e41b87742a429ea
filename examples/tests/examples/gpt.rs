#![cfg(unix)]

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use tapegrad::prelude::*;

const CHECKPOINT: &str = "runs/gpt/checkpoint.safetensors";
/// A run that ends only when it is told to.
const ENDLESS: &str = "--batch-size 2 --steps 1000000 --save-every 5";

/// A shell that runs `script`, in which `$GPT` is the program.
fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(folder).env("GPT", env!("CARGO_BIN_EXE_gpt")).args(["-c", script]).stdout(Stdio::null());
    command
}

#[track_caller]
fn run(folder: &Path, script: &str) {
    let output = shell(folder, script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Starts a run, and waits for its first checkpoint.
fn start(folder: &Path, script: &str) -> Result<Child> {
    let mut child = shell(folder, script).stderr(Stdio::piped()).spawn()?;
    while !folder.join(CHECKPOINT).exists() {
        assert_eq!(child.try_wait()?, None);
        thread::sleep(Duration::from_millis(10));
    }
    Ok(child)
}

/// The losses in a checkpoint, whose checksum must be right.
fn losses(folder: &Path) -> Result<Vec<f64>> {
    let mut losses = Vec::new();
    tapegrad::Checkpoint::new().state("losses", &mut losses).load(folder.join(CHECKPOINT))?;
    Ok(losses)
}

#[test]
fn ctrl_c_saves_and_stops_and_the_run_goes_on_from_there() -> Result<()> {
    let (folder, mut history) = (tempfile::tempdir()?, Vec::new());
    for signal in ["INT", "TERM"] {
        let child = start(folder.path(), &format!(r#"exec "$GPT" {ENDLESS} --dtype f16 --resume"#))?;
        while losses(folder.path())?.len() == history.len() {
            thread::sleep(Duration::from_millis(10));
        }
        run(folder.path(), &format!("kill -{signal} {}", child.id()));
        let (output, losses) = (child.wait_with_output()?, losses(folder.path())?);
        assert!(output.status.code() == Some(130) && output.stderr.starts_with(b"stopped and saved"), "{output:?}");
        assert!(losses.starts_with(&history));
        history = losses;
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "mpi", ignore = "MPI does not start under the limit on the size of files")]
fn a_save_that_is_killed_or_runs_out_of_room_leaves_the_last_checkpoint() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, gpt) = (folder.path(), r#"exec "$GPT" --batch-size 1 --tokens 1 --dtype bf16 --resume"#);
    run(folder, &format!("{gpt} --steps 2"));
    let before = fs::read(folder.join(CHECKPOINT))?;
    // Writing past the limit kills a process, or fails if it ignores the signal.
    for (prelude, status) in [("ulimit -c 0", None), ("trap '' XFSZ", Some(1))] {
        let output = shell(folder, &format!("{prelude}; ulimit -f 100; {gpt} --steps 3")).output()?;
        assert_eq!(output.status.code(), status);
        assert!(status.is_none() || String::from_utf8_lossy(&output.stderr).contains("checkpoint.safetensors: "));
        assert!(fs::read(folder.join(CHECKPOINT))? == before);
    }
    run(folder, &format!("{gpt} --steps 3"));
    // The checkpoint, the weights, the plot, and a log for each of the four runs.
    assert_eq!((losses(folder)?.len(), fs::read_dir(folder.join("runs/gpt"))?.count()), (3, 3 + 4));
    Ok(())
}

#[test]
fn ranks_that_do_not_see_each_other_refuse_to_train() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let output = shell(folder.path(), r#"OMPI_COMM_WORLD_SIZE=2 "$GPT""#).output()?;
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("as one of 2 ranks"));
    Ok(())
}

#[cfg(feature = "mpi")]
mod under_mpirun {
    use super::*;

    #[test]
    fn ranks_follow_one_process() -> Result<()> {
        let train = |launcher: &str, flags: &str| {
            let folder = tempfile::tempdir()?;
            run(folder.path(), &format!(r#"{launcher} "$GPT" --steps 50 --batch-size 7 --tokens 1 {flags}"#));
            Tensor::new(losses(folder.path())?)
        };
        let expected = train("", "")?;
        for (ranks, flags) in [(2, ""), (3, "--shard"), (2, "--shard-parameters"), (4, "--shard-parameters")] {
            let error = train(&format!("mpirun -n {ranks}"), flags)?.sub(&expected)?.abs()?.amax(..)?.item::<f64>()?;
            assert!(error < 1e-5, "{ranks} ranks {flags} differ by {error}");
        }
        Ok(())
    }

    #[test]
    fn a_signal_to_one_rank_ends_the_job_with_a_whole_checkpoint() -> Result<()> {
        for signal in ["KILL", "INT"] {
            let folder = tempfile::tempdir()?;
            let script = format!(r#"exec mpirun -n 2 sh -c 'echo $$ >pid; exec "$GPT" {ENDLESS} --shard'"#);
            let job = start(folder.path(), &script)?;
            run(folder.path(), &format!("kill -{signal} $(head -n 1 pid)"));
            let output = job.wait_with_output()?;
            assert!(!output.status.success() && losses(folder.path())?.len() >= 5);
            assert_eq!(String::from_utf8_lossy(&output.stderr).contains("stopped and saved"), signal == "INT");
        }
        Ok(())
    }

    #[test]
    fn an_error_on_one_rank_ends_the_job() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let output = shell(folder.path(), r#"mpirun -n 1 "$GPT" : -n 1 "$GPT" --text absent"#).output()?;
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains("absent") && text.contains("rank 1 has failed"), "{text}");
        Ok(())
    }
}
