//! Prints the version and the files of each of NVIDIA's libraries, and opens the first GPU. Given a path, it writes
//! cuDNN's description of that GPU there.
//!
//! `cargo run --example describe -- cudnn-device.json`

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use tapegrad_cuda::Context;

fn main() -> ExitCode {
    println!("{}", tapegrad_cuda::libraries());
    match describe_gpu() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn describe_gpu() -> Result<(), Box<dyn Error>> {
    let gpu = Context::get(0)?;
    println!("GPUs: {}", Context::count()?);
    let Some(description) = gpu.cudnn_description()? else {
        println!("There is no cuDNN that can describe GPU 0.");
        return Ok(());
    };
    println!("cuDNN describes GPU 0 as {description}");
    if let Some(path) = env::args_os().nth(1) {
        fs::write(path, description)?;
    }
    Ok(())
}
