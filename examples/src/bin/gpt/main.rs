//! Trains a language model, or fine-tunes a pretrained one, and samples from it.

mod model;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use tapegrad::ops::QFormat;
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind, io};
use tapegrad_examples::{Plot, Setup, progress, save_plots};

use self::model::{Config, Gpt};
use self::text::{Tokenizer, fables};

const CONTEXT: usize = 64;
const SMALL: Config =
    Config { vocab_size: 256, n_positions: CONTEXT, n_embd: 64, n_head: 4, n_layer: 2, layer_norm_epsilon: 1e-5 };
const LORA_RANK: usize = 8;

/// Trains a small GPT on the bytes of a text, or fine-tunes a pretrained GPT-2 with LoRA, and samples from it.
#[derive(Parser)]
struct Arguments {
    /// The text to learn. Its last tenth is held out [default: generated sentences]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// A GPT-2 model: a folder, or a name on Hugging Face such as distilbert/distilgpt2
    #[arg(long, value_name = "MODEL")]
    pretrained: Option<String>,
    /// Start from the weights that an earlier run has trained
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Training steps [default: 400; 50 with --pretrained and --text; otherwise 0 with --pretrained or --weights]
    #[arg(long)]
    steps: Option<usize>,
    /// Keep the matrices in a block format, such as q8_0 or q4_0
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<QFormat>,
    /// What the sample starts with
    #[arg(long, default_value = "The", value_parser = NonEmptyStringValueParser::new())]
    prompt: String,
    /// How many tokens to sample
    #[arg(long, default_value_t = 200)]
    tokens: usize,
    /// Sample among the likeliest tokens that have this probability together; near 0, always the likeliest
    #[arg(long, default_value_t = 0.9)]
    top_p: f64,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (out, device) = (arguments.setup.start("gpt")?, &arguments.setup.device);
    let quantize = |model: &mut Gpt| arguments.quantize.map_or(Ok(()), |format| model.quantize(format));
    let (tokenizer, mut model) = match &arguments.pretrained {
        Some(name) => (Tokenizer::pretrained(name)?, Gpt::pretrained(name)?.to(device)?),
        None => (Tokenizer::Bytes, Gpt::new(SMALL)?.to(device)?),
    };
    let text = match &arguments.text {
        Some(path) => fs::read_to_string(path).map_err(|error| Error::from(error).within(path.display()))?,
        None => fables()?,
    };
    let (training, held_out) = windows(&tokenizer.encode(&text)?, device)?;

    let is_pretrained = arguments.pretrained.is_some();
    let steps = arguments.steps.unwrap_or(match (is_pretrained, &arguments.text, &arguments.weights) {
        (false, _, None) => 400,
        (true, Some(_), None) => 50,
        _ => 0,
    });
    // Adapters can learn on top of quantized matrices, whereas a whole model must learn before it is quantized.
    if is_pretrained {
        quantize(&mut model)?;
        if steps > 0 || arguments.weights.is_some() {
            model.add_adapters(LORA_RANK)?;
        }
    }
    if let Some(path) = &arguments.weights {
        let mut state = model.state_dict()?.filter(|path, _| is_pretrained && !path.contains(".lora_"));
        state.extend(io::load(path)?);
        model.load_state_dict(&state).map_err(|error| error.within(path.display()))?;
    }
    if steps > 0 {
        println!("held-out loss before training {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);
        train(&model, &training, steps, if is_pretrained { 2 } else { 16 }, &out)?;
    }
    quantize(&mut model)?;

    let sample = no_grad(|| generate(&model, tokenizer.encode(&arguments.prompt)?, &arguments))?;
    println!("\n{}\n", tokenizer.decode(&sample)?);
    println!("held-out loss {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);
    Ok(())
}

/// Every run of `CONTEXT + 1` tokens in the first nine tenths, as a view, and a few runs from the rest.
fn windows(tokens: &[i64], device: &Device) -> Result<(Tensor, Tensor)> {
    let (count, length) = (tokens.len(), CONTEXT + 1);
    if count < 2 * length {
        let cause = format!("the text has {count} tokens, but at least {} are needed", 2 * length);
        return Err(Error::new(ErrorKind::Argument, "", cause));
    }
    let (tokens, split) = (Tensor::new(tokens)?.to(device)?, count - length.max(count / 10));
    let held_out = tokens.slice(0, split..)?.unfold(0, length, length)?.slice(0, ..8)?;
    Ok((tokens.slice(0, ..split)?.unfold(0, length, 1)?, held_out))
}

/// Trains whatever is not frozen, and saves it.
fn train(model: &Gpt, windows: &Tensor, steps: usize, batch_size: usize, out: &Path) -> Result<()> {
    let trained: Vec<_> = model.named_parameters().into_iter().filter(|(_, param)| !param.is_frozen()).collect();
    let (lr, warmup) = (5e-3, steps.div_ceil(10));
    let mut optimizer = optim::AdamW::new(trained.iter().map(|(_, param)| param), lr)?;
    let schedule =
        optim::Schedule::linear(lr / 10.0, lr, warmup)?.then(warmup, optim::Schedule::cosine(lr, steps, 0.0)?);

    let (bar, mut losses) = (progress("training", steps), Vec::new());
    for step in 0..steps {
        let picks = Tensor::randint(0, windows.size(0)?, batch_size)?.to(windows.device())?;
        let loss = model.loss(&windows.index_select(0, picks)?)?;
        let mut gradients = loss.backward()?;
        optim::clip_grad_norm(&mut gradients, 1.0)?;
        optimizer.follow(&schedule, step)?;
        optimizer.step(&gradients)?;
        losses.push((step as f64, loss.item()?));
        bar.set_message(format!("loss {:.3}", losses[step].1));
        bar.inc(1);
    }
    bar.finish_and_clear();

    let weights = trained.iter().map(|(path, param)| Ok((path, param.tensor()?))).collect::<Result<Tree>>()?;
    io::save(out.join("weights.safetensors"), &weights)?;
    save_plots(out.join("loss.svg"), &[Plot::new("Loss", "step").line("training", losses)])?;
    println!("wrote weights.safetensors and loss.svg in {}", out.display());
    Ok(())
}

fn generate(model: &Gpt, mut tokens: Vec<i64>, arguments: &Arguments) -> Result<Vec<i64>> {
    let Config { n_positions, n_layer, .. } = model.config;
    let mut caches = vec![nn::KvCache::new(); n_layer];
    // The model sees `tokens[first..]`, and the caches hold `tokens[first..cached]`.
    let (mut first, mut cached) = (0, 0);
    let bar = progress("sampling", arguments.tokens);
    for _ in bar.wrap_iter(0..arguments.tokens) {
        if tokens.len() - first > n_positions {
            // The positions have run out, so start again from the recent half.
            first = tokens.len() - n_positions.div_ceil(2);
            cached = first;
            caches.fill(nn::KvCache::new());
        }
        let new = Tensor::new(&tokens[cached..])?.unsqueeze(0)?.to(&arguments.setup.device)?;
        let chances = model.next_logits(&new, &mut caches)?.softmax(-1)?;
        cached = tokens.len();
        tokens.push(chances.top_p_sampling(arguments.top_p)?.indices.item()?);
    }
    Ok(tokens)
}
