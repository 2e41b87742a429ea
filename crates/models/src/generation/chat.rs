//! A conversation with a language model.

use super::GenerateOptions;
use crate::prelude::*;
use crate::{Cache, CausalLm, Message, Pretrained};

/// A conversation, from [`CausalLm::chat`]. Each turn continues the model's cache, so only its new tokens are computed.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let model = CausalLm::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let mut chat = model.chat()?;
/// chat.messages.push(Message::new("system", "Answer in one sentence."));
/// chat.reply_with("Why is the sky blue?", |o| o.temperature(0.7), |piece| Ok(print!("{piece}")))?;
/// println!("\n{}", chat.reply("And sunsets?")?);
/// # Ok::<(), Error>(())
/// ```
pub struct Chat<'a> {
    /// The conversation so far. You may change it between turns: the cache is kept as far as it still fits.
    pub messages: Vec<Message>,
    model: &'a CausalLm,
    cache: Cache,
    /// The tokens of the latest turn. The cache holds some or all of them.
    tokens: Vec<i64>,
}

impl<'a> Chat<'a> {
    pub(crate) fn new(model: &'a CausalLm) -> Self {
        Self { messages: Vec::new(), model, cache: Cache::new(), tokens: Vec::new() }
    }

    /// The model's answer to a message of the user's. Both are added to the conversation.
    pub fn reply(&mut self, text: &str) -> Result<String> {
        self.reply_with(text, |o| o, |_| Ok(()))
    }

    /// [`reply`](Self::reply) with options, which gives `show` each piece of the answer as soon as it is made. After an
    /// error, also one of `show`, the conversation is as it was.
    pub fn reply_with(
        &mut self,
        text: &str,
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let mut messages = self.messages.clone();
        messages.push(Message::new("user", text));
        let answer = self.answer(&messages, options(Default::default()), &mut show)?;
        messages.push(Message::new("assistant", &answer));
        self.messages = messages;
        Ok(answer)
    }

    fn answer(
        &mut self,
        messages: &[Message],
        options: GenerateOptions,
        show: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let tokenizer = self.model.tokenizer()?;
        let prompt =
            tokenizer.encode_with(&tokenizer.apply_chat_template(messages, true)?, |o| o.add_special_tokens(false))?;
        let start = prompt.len();
        // The last token is always computed again, since its logits are not kept.
        let common = self.tokens.iter().zip(&prompt).take_while(|(old, new)| old == new).count();
        self.cache.truncate(common.min(start.saturating_sub(1)));
        self.tokens = prompt.clone();

        let mut shown = String::new();
        let mut show_up_to = |text: &str| match text.strip_prefix(&*shown) {
            Some(new) if !new.is_empty() => show(new).map(|()| shown = text.to_owned()),
            _ => Ok(()),
        };
        for token in self.model.stream_from(&mut self.cache, &prompt, |_| options)? {
            self.tokens.push(token?);
            // A character may be spread over several tokens.
            show_up_to(tokenizer.decode(&self.tokens[start..])?.trim_end_matches(char::REPLACEMENT_CHARACTER))?;
        }
        let answer = tokenizer.decode(&self.tokens[start..])?;
        show_up_to(&answer)?;
        Ok(answer)
    }
}
