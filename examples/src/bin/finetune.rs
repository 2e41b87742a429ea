//! Fine-tunes a pretrained language model on a text, with LoRA.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use tapegrad::distributed::World;
use tapegrad::models::CausalLm;
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind, QFormat};
use tapegrad_examples::{Interrupt, Plot, Setup, progress, save_plots};

/// The windows at the end of the text that are held out, if it has ten times as many.
const HELD_OUT: usize = 4;

/// Trains LoRA adapters on a text, and writes them as PEFT does. Ctrl-C stops early and still writes them.
#[derive(Parser)]
struct Arguments {
    /// The text to learn. Its end is held out
    text: PathBuf,
    /// A folder, a GGUF file, or a name on Hugging Face
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The layers that get adapters. GPT-2 has c_attn
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "q_proj,v_proj")]
    layers: Vec<String>,
    /// The rank of the adapters
    #[arg(long, default_value_t = 8)]
    rank: usize,
    /// Keep the frozen matrices in a format such as q8_0
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<QFormat>,
    /// Training steps
    #[arg(long, default_value_t = 50)]
    steps: usize,
    /// The windows of text in one step
    #[arg(long, value_name = "WINDOWS", default_value = "2")]
    batch_size: NonZeroUsize,
    /// The tokens in a window
    #[arg(long, value_name = "TOKENS", default_value_t = 128, value_parser = clap::value_parser!(u32).range(2..))]
    length: u32,
    /// The highest learning rate
    #[arg(long, default_value_t = 1e-3)]
    lr: f64,
    /// Also write the whole model with the adapters merged, into the folder `merged`
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> Result<()> {
    let Arguments { text, model, layers, rank, quantize, steps, batch_size, length, lr, merge, setup } =
        Arguments::parse();
    let text = fs::read_to_string(&text).map_err(|error| Error::from(error).within(text.display()))?;
    let mut model = CausalLm::from_pretrained_with(model, |o| o.device(&setup.device).quantize(quantize))?;
    let (training, held_out) = windows(&Tensor::new(model.tokenizer()?.encode(&text)?)?, length as usize)?;
    let out = setup.start("finetune")?;
    nn::utils::add_lora_with(&mut model, rank, layers.iter().map(String::as_str), |o| o.alpha(2.0 * rank as f64))?;
    println!("held-out loss before training {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);

    let mut optimizer = optim::AdamW::new(model.parameters(), lr)?;
    let schedule = optim::Schedule::cosine(lr, steps.max(1), 0.0)?;
    let interrupt = Interrupt::listen()?;
    let mut losses = Vec::new();
    model.train();
    for step in progress("training", steps).wrap_iter(0..steps) {
        let picks = Tensor::randint(0, training.size(0)?, batch_size.get())?;
        let loss = model.loss(&training.index_select(0, picks)?)?;
        let mut gradients = loss.backward()?;
        optim::clip_grad_norm(&mut gradients, model.parameters(), 1.0)?;
        optimizer.follow(&schedule, step)?;
        optimizer.step(&gradients)?;
        losses.push((step as f64, loss.item()?));
        if interrupt.is_raised_in(&World::alone())? {
            break;
        }
    }
    model.eval();

    model.save_adapter(&*out)?;
    save_plots(out.join("loss.svg"), &[Plot::new("Loss", "step").line("training", losses)])?;
    if merge {
        nn::utils::merge_lora(&mut model)?;
        model.save_pretrained(out.join("merged"))?;
    }
    println!("wrote the adapter and loss.svg in {}", out.display());
    println!("held-out loss {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);
    Ok(())
}

/// Every run of `length` tokens before the held-out ones, as a view, and the held-out windows.
fn windows(tokens: &Tensor, length: usize) -> Result<(Tensor, Tensor)> {
    let count = tokens.numel();
    if count < 2 * length {
        let cause = format!("the text has {count} tokens, but --length {length} needs at least {}", 2 * length);
        return Err(Error::new(ErrorKind::Argument, "", cause));
    }
    let split = count - length * (count / length / 10).clamp(1, HELD_OUT);
    Ok((tokens.slice(0, ..split)?.unfold(0, length, 1)?, tokens.slice(0, split..)?.reshape((-1, length))?))
}
