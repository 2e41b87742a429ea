//! Talks with a pretrained language model.

use std::io::{self, IsTerminal, Write};

use clap::Parser;
use tapegrad::QFormat;
use tapegrad::models::{CausalLm, GenerateOptions, Message};
use tapegrad::prelude::*;
use tapegrad_examples::printable;

/// Answers each line of the input, as one conversation. Ctrl-D ends it.
#[derive(Parser)]
struct Arguments {
    /// A folder, a GGUF file, or a name on Hugging Face
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Answer this, and stop
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// What the model is told before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// A LoRA adapter, such as the --out of `finetune`
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,
    /// Keep the matrices in a format such as f16, q8_0 or q4_0
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<QFormat>,
    /// Draw tokens at this temperature; at 0, take the likeliest [default: the model's own]
    #[arg(long)]
    temperature: Option<f64>,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// Decides every random number
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> Result<()> {
    let Arguments { model, prompt, system, adapter, quantize, temperature, tokens, seed, device } = Arguments::parse();
    manual_seed(seed);
    let mut model = CausalLm::from_pretrained_with(model, |o| o.device(device).quantize(quantize))?;
    if let Some(adapter) = adapter {
        model.load_adapter(adapter)?;
    }
    let mut chat = model.chat()?;
    chat.messages.extend(system.map(|text| Message::new("system", text)));
    let mut answer = |text: &str| {
        let options = |o: GenerateOptions| o.temperature(temperature).max_new_tokens(tokens);
        chat.reply_with(text, options, |piece| show(&printable(piece)))?;
        show("\n")
    };

    if let Some(prompt) = prompt {
        return answer(&prompt);
    }
    let invite = || if io::stdin().is_terminal() { show("> ") } else { Ok(()) };
    invite()?;
    for line in io::stdin().lines() {
        let line = line?;
        if !line.trim().is_empty() {
            answer(&line)?;
        }
        invite()?;
    }
    Ok(())
}

fn show(text: &str) -> Result<()> {
    let mut out = io::stdout();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}
