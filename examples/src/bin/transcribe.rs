//! Writes down the speech in WAV files.

use std::path::PathBuf;

use clap::Parser;
use tapegrad::QFormat;
use tapegrad::models::{Whisper, load_wav};
use tapegrad::prelude::*;
use tapegrad_examples::printable;

/// Prints the text of each recording on a line.
#[derive(Parser)]
struct Arguments {
    /// WAV files of any length, rate and number of channels
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// A folder, or a name on Hugging Face
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: String,
    /// The code of the spoken language, such as de [default: the model's own, or else its guess]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Write English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Keep the matrices in a format such as f16 or q8_0
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<QFormat>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> Result<()> {
    let Arguments { files, model, language, translate, quantize, device } = Arguments::parse();
    let model = Whisper::from_pretrained_with(model, |o| o.device(device).quantize(quantize))?;
    for file in files {
        let samples = load_wav(file, Whisper::SAMPLE_RATE)?;
        let text =
            model.transcribe_with(&samples, |o| o.language(language.clone()).translate(translate.then_some(true)))?;
        println!("{}", printable(&text));
    }
    Ok(())
}
