//! Choosing tokens, caches and conversations.

use std::collections::BTreeSet;

use serde_json::json;
use tapegrad_autograd::Autograd;
use tapegrad_models::*;
use tapegrad_nn::{Forward, Module};
use tapegrad_tensor::{Error, Generator, QFormat, Result, Tensor};

use crate::{assert_close, assert_fails, data, edited};

const PROMPT: [i64; 3] = [7, 90, 31];

fn new_tokens(
    model: &CausalLm,
    count: usize,
    options: impl FnOnce(GenerateOptions) -> GenerateOptions,
) -> Result<Vec<i64>> {
    model.stream(&PROMPT, |o| options(o.max_new_tokens(count)))?.collect()
}

#[test]
fn tokens_that_continue_a_cache_get_the_logits_of_a_whole_pass() -> Result<()> {
    let tokens = Tensor::new([[7i64, 9, 31, 20, 4, 8, 8, 12, 30]])?;
    for name in ["llama", "mistral", "gpt2"] {
        let model = CausalLm::from_pretrained(data(name))?;
        let mut cache = Cache::new();
        let parts = [0..4, 4..5, 5..9].map(|part| model.forward_with(&tokens.slice(1, part)?, Some(&mut cache), |o| o));
        assert_close(&Tensor::cat(parts.into_iter().collect::<Result<Vec<_>>>()?, 1)?, &model.forward(&tokens)?, 1e-4);
    }
    Ok(())
}

#[test]
fn without_rounding_a_quantized_model_gives_the_tokens_of_a_whole_pass() -> Result<()> {
    let model = CausalLm::from_pretrained_with(data("llama"), |o| o.quantize(QFormat::Q4_0))?;
    let made = new_tokens(&model, 20, |o| o.stop_tokens(Vec::new()).round_activations(false))?;
    let logits = model.forward(&Tensor::new([&PROMPT, &made[..]].concat())?.unsqueeze(0)?)?;
    assert_eq!(logits.narrow(1, PROMPT.len() - 1, made.len())?.argmax(2)?.to_vec::<i64>()?, made);
    Ok(())
}

#[test]
fn draws_follow_the_temperature_among_the_likeliest() -> Result<()> {
    const DRAWS: usize = 2000;
    let model = CausalLm::from_pretrained(data("llama"))?;
    let likeliest = model.forward(&Tensor::new([PROMPT])?)?.select(1, -1)?.ravel()?.topk(3, 0)?;
    let options = |o: GenerateOptions| o.max_new_tokens(1usize).stop_tokens(Vec::new()).generator(Generator::new(1));
    let drawn = model.generate(&[PROMPT; DRAWS], |o| options(o).temperature(2.0).top_k(3usize))?;
    let shares = Tensor::new(drawn.concat())?.unsqueeze(1)?.eq(&likeliest.indices)?.sum(0)?.div(DRAWS)?;
    // That is about four standard errors.
    assert_close(&shares, &likeliest.values.div(2)?.softmax(0)?, 0.045);
    assert_eq!(new_tokens(&model, 8, |o| o.top_p(1e-6))?, new_tokens(&model, 8, |o| o)?);
    Ok(())
}

#[test]
fn the_models_defaults_apply_unless_they_are_overridden() -> Result<()> {
    let plain = new_tokens(&CausalLm::from_pretrained(data("llama"))?, 30, |o| o)?;
    let folder = edited("llama", "generation_config.json", json!({"repetition_penalty": 1e6}))?;
    let model = CausalLm::from_pretrained(&folder)?;
    let varied = new_tokens(&model, 30, |o| o)?;
    assert_eq!(BTreeSet::from_iter(&varied).len(), varied.len());
    assert!(BTreeSet::from_iter(&plain).len() < plain.len());
    assert_eq!(new_tokens(&model, 30, |o| o.repetition_penalty(1.0))?, plain);

    let folder = edited("llama", "generation_config.json", json!({"num_beams": 4}))?;
    assert_fails(new_tokens(&CausalLm::from_pretrained(&folder)?, 1, |o| o), "num_beams");
    assert_fails(new_tokens(&model, 1, |o| o.temperature(-1.0)), "temperature");
    Ok(())
}

#[test]
fn a_row_that_stops_does_not_disturb_the_others() -> Result<()> {
    let model = CausalLm::from_pretrained(data("llama"))?;
    let prompts = [vec![5, 6, 200, 9, 14], PROMPT.to_vec(), vec![100]];
    let stop = new_tokens(&model, 3, |o| o)?[2];
    let options = |o: GenerateOptions| o.max_new_tokens(9usize).stop_tokens(vec![stop]);
    let together = model.generate(&prompts, options)?;
    assert!(together[1].len() <= 2 && together.iter().any(|row| row.len() > 2));
    for (prompt, row) in prompts.iter().zip(together) {
        assert_eq!(model.stream(prompt, options)?.collect::<Result<Vec<_>>>()?, row);
    }
    Ok(())
}

#[test]
fn a_second_turn_is_what_a_new_conversation_would_give() -> Result<()> {
    let model = CausalLm::from_pretrained(data("llama"))?;
    let short = |o: GenerateOptions| o.max_new_tokens(10usize);
    let mut chat = model.chat()?;
    chat.reply_with("Hello", short, |_| Ok(()))?;
    assert_fails(chat.reply_with("Lost", short, |_| Err(Error::other("closed"))), "closed");
    let mut fresh = model.chat()?;
    fresh.messages = chat.messages.clone();
    let mut shown = String::new();
    let answer = chat.reply_with("Again", short, |piece| {
        shown.push_str(piece);
        Ok(())
    })?;
    assert_eq!((&answer, chat.messages.len()), (&shown, 4));
    assert_eq!(fresh.reply_with("Again", short, |_| Ok(()))?, answer);
    Ok(())
}

#[test]
fn a_template_is_rendered_as_in_transformers() -> Result<()> {
    let tokenizer = Tokenizer::from_pretrained(data("llama"))?;
    let text = tokenizer.apply_chat_template(&[Message::new("user", " {{ 1 }} <b> ")], true)?;
    assert_eq!(text, "<s>user: {{ 1 }} <b></s>\n<s>assistant: ");
    assert_fails(tokenizer.apply_chat_template(&[Message::new("tool", "")], true), "no tools");
    Ok(())
}

#[test]
fn a_loss_in_parts_has_the_value_and_the_gradients_of_the_whole() -> Result<()> {
    // With this vocabulary, 256 positions fill one part.
    const VOCABULARY: usize = 1 << 17;
    let folder = edited("qwen3", "config.json", json!({"vocab_size": VOCABULARY}))?;
    let mut weights = tapegrad_io::load(&folder)?;
    for key in ["model.embed_tokens.weight", "lm_head.weight"] {
        weights.insert(key, Tensor::randn_with([VOCABULARY, 8], |o| o.generator(Generator::new(0)))?);
    }
    tapegrad_io::save(folder.path().join("model.safetensors"), &weights)?;
    let model = CausalLm::from_pretrained(&folder)?;
    let tokens = Tensor::arange(300)?.mul(401)?.reshape([10, 30])?;
    let whole = model.forward(&tokens)?.slice(1, ..-1)?.flatten(0, 1)?.cross_entropy(tokens.slice(1, 1..)?.ravel()?)?;
    let in_parts = model.loss(&tokens)?;
    assert_close(&in_parts, &whole, 1e-4);
    let expected = model.named_gradients(&whole.backward()?);
    let actual = model.named_gradients(&in_parts.backward()?);
    expected.iter().for_each(|(path, gradient)| assert_close(actual.leaf(path).unwrap(), gradient, 1e-4));
    Ok(())
}
