//! Runs models for `scripts/check_onnx.py`: `run_cases [--time] FOLDER..`.
//!
//! Each folder holds `model.onnx` and `inputs.safetensors`. It gets `outputs.safetensors`, or else `error.txt`. With
//! `--time` it also gets `seconds.txt`, the best time of a run.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;
use std::time::{Duration, Instant};

use tapegrad_autograd::no_grad;
use tapegrad_onnx::Model;
use tapegrad_tensor::{Result, Tree, profile};

fn run_case(folder: &Path, is_timed: bool) -> Result<()> {
    let model = Model::load(folder.join("model.onnx"))?;
    let mut given = tapegrad_io::Reader::open(folder.join("inputs.safetensors"))?;
    let inputs = model
        .inputs()
        .iter()
        .enumerate()
        .map(|(index, port)| Ok((port.name.as_str(), given.read(&format!("x{index}"))?)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let run = || no_grad(|| model.run(inputs.clone()));

    let mut outputs = Tree::new();
    for (index, output) in run()?.into_iter().enumerate() {
        outputs.insert(format!("y{index}"), output);
    }
    tapegrad_io::save(folder.join("outputs.safetensors"), &outputs)?;
    if is_timed {
        let start = Instant::now();
        let mut best = Duration::MAX;
        for _ in (0..).take_while(|&count| count < 3 || start.elapsed().as_secs() < 2) {
            let before = Instant::now();
            run()?;
            best = best.min(before.elapsed());
        }
        fs::write(folder.join("seconds.txt"), best.as_secs_f64().to_string())?;
        fs::write(folder.join("profile.txt"), profile(run).1.to_string())?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let is_timed = std::env::args().any(|argument| argument == "--time");
    for folder in std::env::args().skip(1).filter(|argument| argument != "--time") {
        let folder = Path::new(&folder);
        match catch_unwind(|| run_case(folder, is_timed)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => fs::write(folder.join("error.txt"), error.message())?,
            Err(_) => fs::write(folder.join("error.txt"), "a panic")?,
        }
    }
    Ok(())
}
