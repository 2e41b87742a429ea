//! Trains a language model, or fine-tunes a pretrained one, and samples from it.

mod model;
mod text;
mod train;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use tapegrad::ops::QFormat;
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind, io};
use tapegrad_examples::{Fingerprint, Interrupt, RunFolder, Scaling, Setup, device_of_rank, progress};

use self::model::{Config, Gpt};
use self::text::{Tokenizer, fables};
use self::train::Run;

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
    /// The windows of text in one step, over all ranks [default: 16, or 2 with --pretrained]
    #[arg(long, value_name = "WINDOWS")]
    batch_size: Option<NonZeroUsize>,
    /// How many steps lie between checkpoints. Ctrl-C saves one too
    #[arg(long, value_name = "STEPS", default_value = "1000")]
    save_every: NonZeroUsize,
    /// Go on from the checkpoint in --out, or of the last run, if there is one. Repeat the other flags of that run
    #[arg(long)]
    resume: bool,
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
    /// Under mpirun, divide the parameters, their gradients and the optimizer's state among the ranks
    #[arg(long, conflicts_with = "shard")]
    shard_parameters: bool,
    #[command(flatten)]
    scaling: Scaling,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let world = arguments.scaling.world()?;
    let device = &device_of_rank(&arguments.setup.device, &world)?;
    manual_seed(arguments.setup.seed);
    let quantize = |model: &mut Gpt| arguments.quantize.map_or(Ok(()), |format| model.quantize(format));
    let (tokenizer, mut model) = match &arguments.pretrained {
        #[cfg(feature = "pretrained")]
        Some(name) => (Tokenizer::pretrained(name)?, Gpt::pretrained(name)?.to(device)?),
        #[cfg(not(feature = "pretrained"))]
        Some(_) => return Err(Error::other("this program was built without `--features pretrained`")),
        None => (Tokenizer::Bytes, Gpt::new(SMALL)?.to(device)?),
    };
    let text = match &arguments.text {
        Some(path) => fs::read_to_string(path).map_err(|error| Error::from(error).within(path.display()))?,
        None => fables()?,
    };
    let tokens = Tensor::new(tokenizer.encode(&text)?)?;
    let (training, held_out) = windows(&tokens.to(device)?)?;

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
            nn::utils::add_lora(&mut model, LORA_RANK, ["c_attn"])?;
        }
    }
    if let Some(path) = &arguments.weights {
        let mut state = model.state_dict()?.filter(|path, _| is_pretrained && !path.contains(".lora_"));
        state.extend(io::load(path)?);
        model.load_state_dict(&state).map_err(|error| error.within(path.display()))?;
    }
    if steps > 0 {
        let out = RunFolder::open("gpt", arguments.setup.out.as_deref(), arguments.resume, &world)?;
        if world.rank() == 0 {
            println!("held-out loss before training {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);
        }
        let mut run = Run::new(&arguments, &world, &model, Fingerprint::of([&tokens])?)?;
        if !run.train(&training, steps, &out)? {
            return Ok(Interrupt::STATUS.into());
        }
    }
    if world.rank() > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    quantize(&mut model)?;

    let sample = no_grad(|| generate(&model, tokenizer.encode(&arguments.prompt)?, device, &arguments))?;
    println!("\n{}\n", tokenizer.decode(&sample)?);
    println!("held-out loss {:.4}", no_grad(|| model.loss(&held_out))?.item::<f64>()?);
    Ok(ExitCode::SUCCESS)
}

/// Every run of `CONTEXT + 1` tokens in the first nine tenths, as a view, and a few runs from the rest.
fn windows(tokens: &Tensor) -> Result<(Tensor, Tensor)> {
    let count = tokens.numel();
    let length = CONTEXT + 1;
    if count < 2 * length {
        let cause = format!("the text has {count} tokens, but at least {} are needed", 2 * length);
        return Err(Error::new(ErrorKind::Argument, "", cause));
    }
    let split = count - length.max(count / 10);
    let held_out = tokens.slice(0, split..)?.unfold(0, length, length)?.slice(0, ..8)?;
    Ok((tokens.slice(0, ..split)?.unfold(0, length, 1)?, held_out))
}

fn generate(model: &Gpt, mut tokens: Vec<i64>, device: &Device, arguments: &Arguments) -> Result<Vec<i64>> {
    let Config { n_positions, n_layer, .. } = model.config;
    let mut caches = vec![nn::KvCache::new(); n_layer];
    // The model sees `tokens[first..]`, and the caches hold `tokens[first..cached]`.
    let mut first = 0;
    let mut cached = 0;
    let bar = progress("sampling", arguments.tokens);
    for _ in bar.wrap_iter(0..arguments.tokens) {
        if tokens.len() - first > n_positions {
            // The positions have run out, so start again from the recent half.
            first = tokens.len() - n_positions.div_ceil(2);
            cached = first;
            caches.fill(nn::KvCache::new());
        }
        let new = Tensor::new(&tokens[cached..])?.unsqueeze(0)?.to(device)?;
        let chances = model.next_logits(&new, &mut caches)?.softmax(-1)?;
        cached = tokens.len();
        tokens.push(chances.top_p_sampling(arguments.top_p)?.indices.item()?);
    }
    Ok(tokens)
}
