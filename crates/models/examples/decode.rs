//! Times generation as llama.cpp's `llama-bench` does, in tokens a second.
//!
//! `decode MODEL [FORMAT]` takes anything that `from_pretrained` takes, and may quantize it.

use std::time::Instant;

use tapegrad_models::{Cache, CausalLm, Pretrained};
use tapegrad_tensor::{QFormat, Result, bail};

const PROMPT: usize = 512;
const NEW_TOKENS: usize = 128;
const LONG_CONTEXT: usize = 2048;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let Some(model) = arguments.next() else { bail!(Argument, "", "name a model") };
    let format: Option<QFormat> = arguments.next().map(|format| format.parse()).transpose()?;
    let model = CausalLm::from_pretrained_with(model, |o| o.quantize(format))?;

    generate(&model, 1, NEW_TOKENS)?;
    println!("prompt of {PROMPT}: {:.0}", generate(&model, PROMPT, 1)?[0]);
    println!("decoding: {:.1}", generate(&model, 1, NEW_TOKENS)?[1]);
    println!("decoding after {LONG_CONTEXT}: {:.1}", generate(&model, LONG_CONTEXT, NEW_TOKENS)?[1]);
    for callers in [2, 4] {
        let start = Instant::now();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..callers).map(|_| scope.spawn(|| generate(&model, 1, NEW_TOKENS))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("no caller panics").map(drop))
        })?;
        println!("decoding by {callers} callers: {:.1}", (callers * NEW_TOKENS) as f64 / start.elapsed().as_secs_f64());
    }
    Ok(())
}

/// The speeds of reading a prompt of this `length`, and of making `count` more tokens.
fn generate(model: &CausalLm, length: usize, count: usize) -> Result<[f64; 2]> {
    let prompt: Vec<i64> = (0..length as i64).map(|position| position % 200 + 10).collect();
    let mut cache = Cache::new();
    let mut tokens = model.stream_from(&mut cache, &prompt, |o| o.stop_tokens(Vec::new()).max_new_tokens(count + 1))?;
    let mut speed = |made: usize, counted: usize| -> Result<f64> {
        let start = Instant::now();
        tokens.by_ref().take(made).try_for_each(|token| token.map(drop))?;
        Ok(counted as f64 / start.elapsed().as_secs_f64())
    };
    Ok([speed(1, length)?, speed(count, count)?])
}
