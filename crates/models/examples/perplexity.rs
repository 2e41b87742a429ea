//! Prints a language model's perplexity on a text, with exact and with rounded activations.
//!
//! `perplexity MODEL TEXT-FILE` feeds the tokens one at a time, as generation does.

use tapegrad_autograd::no_grad;
use tapegrad_models::{Cache, CausalLm, Pretrained};
use tapegrad_tensor::{Result, Tensor, bail, round_activations};

/// The text is read in stretches of this many tokens, each with a new cache.
const CONTEXT: usize = 256;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, text] = &arguments[..] else { bail!(Argument, "", "name a model and a text file") };
    let model = CausalLm::from_pretrained(model)?;
    let tokens = model.tokenizer()?.encode(&std::fs::read_to_string(text)?)?;
    for (name, rounds) in [("exact", false), ("rounded", true)] {
        println!("{name}: {:.3}", round_activations(rounds, || no_grad(|| perplexity(&model, &tokens)))?);
    }
    Ok(())
}

fn perplexity(model: &CausalLm, tokens: &[i64]) -> Result<f64> {
    let mut losses = Vec::new();
    for stretch in tokens.chunks(CONTEXT) {
        let mut cache = Cache::new();
        for &[token, next] in stretch.array_windows() {
            let logits = model.forward_with(&Tensor::new([[token]])?, Some(&mut cache), |o| o)?;
            losses.push(logits.squeeze(0)?.cross_entropy(Tensor::new([next])?)?.item::<f64>()?);
        }
    }
    Tensor::new(losses)?.mean(0)?.exp()?.item()
}
