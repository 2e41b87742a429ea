//! Searches the lines of a file by their meaning.

use std::fs;
use std::path::PathBuf;

use clap::Parser;
use tapegrad::models::SentenceEmbedder;
use tapegrad::prelude::*;
use tapegrad::{Error, io};
use tapegrad_examples::printable;

/// Turns each line of a file into a vector, and finds the lines that are nearest to a query.
#[derive(Parser)]
struct Arguments {
    /// One text on each line. Empty lines are passed over
    file: PathBuf,
    /// A folder, or a name on Hugging Face
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Print the lines that are nearest to this, with their cosine similarity
    #[arg(long, value_name = "TEXT", required_unless_present = "out")]
    query: Option<String>,
    /// How many lines to print
    #[arg(long, default_value_t = 5)]
    top: usize,
    /// Write the vectors to this safetensors file, as `vectors`, with their lines' numbers as `lines`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> Result<()> {
    let Arguments { file, model, query, top, out, device } = Arguments::parse();
    let text = fs::read_to_string(&file).map_err(|error| Error::from(error).within(file.display()))?;
    let (numbers, lines): (Vec<i64>, Vec<&str>) =
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).unzip();
    let model = SentenceEmbedder::from_pretrained_with(model, |o| o.device(device))?;
    let vectors = model.embed(&lines)?;

    if let Some(out) = out {
        io::save(out, &tree! { vectors: vectors.clone(), lines: Tensor::new(numbers)? })?;
    }
    if let Some(query) = query {
        let nearest = vectors.cosine_similarity(model.embed([query])?)?.topk(top.min(lines.len()), 0)?;
        for (line, similarity) in nearest.indices.to_vec::<i64>()?.into_iter().zip(nearest.values.to_vec::<f32>()?) {
            println!("{similarity:6.3}  {}", printable(lines[line as usize]));
        }
    }
    Ok(())
}
