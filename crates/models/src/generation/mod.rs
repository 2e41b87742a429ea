//! Making tokens one after another.

mod chat;
mod choice;
mod settings;

use tapegrad_tensor::round_activations;

use crate::prelude::*;
pub use chat::Chat;
pub use settings::GenerateOptions;
pub(crate) use settings::{Defaults, Settings};

/// A model together with what it remembers of some rows of tokens.
pub(crate) trait Stepper {
    /// The logits `[N, vocabulary]` of what follows the `tokens` `[N, T]`, which continue those that it has seen.
    fn step(&mut self, tokens: &Tensor) -> Result<Tensor>;

    /// Goes on with only these rows.
    fn select_rows(&mut self, rows: &Tensor) -> Result<()>;
}

/// One row of a batch.
struct Row {
    /// Its position in the batch that was given.
    index: usize,
    /// The prompt, and then the new tokens.
    tokens: Vec<i64>,
    prompt_len: usize,
}

/// The generation of a batch. A row that has ended is dropped, so it costs no more time.
pub(crate) struct Decoding<S> {
    stepper: S,
    settings: Settings,
    rows: Vec<Row>,
    /// What the stepper has not seen yet.
    pending: Tensor,
}

impl<S: Stepper> Decoding<S> {
    /// `pending` holds the part of each of the `prompts` that the stepper has not seen, with any padding.
    pub(crate) fn new(stepper: S, settings: Settings, prompts: Vec<Vec<i64>>, pending: Tensor) -> Self {
        let row = |(index, tokens): (usize, Vec<i64>)| Row { index, prompt_len: tokens.len(), tokens };
        let rows = prompts.into_iter().enumerate().map(row).filter(|_| settings.max_new_tokens > 0).collect();
        Self { stepper, settings, rows, pending }
    }

    /// The next token of each row that has not ended, with that row's index. A stop token is not given.
    fn step(&mut self) -> Result<Vec<(usize, i64)>> {
        // After an error no row goes on.
        let rows = std::mem::take(&mut self.rows);
        let count = rows.len();
        let step = || no_grad(|| self.stepper.step(&self.pending));
        let logits = round_activations(self.settings.rounds_activations, step)?.to((Device::cpu(), DType::F32))?;
        let mut made = Vec::new();
        let mut going_on = Vec::new();
        let mut positions = Vec::new();
        for (position, mut row) in rows.into_iter().enumerate() {
            let is_first = row.tokens.len() == row.prompt_len;
            let token = choice::choose(&logits.select(0, position)?, &row.tokens, is_first, &self.settings)?;
            if self.settings.stop_tokens.contains(&token) {
                continue;
            }
            made.push((row.index, token));
            row.tokens.push(token);
            if row.tokens.len() - row.prompt_len < self.settings.max_new_tokens
                && row.tokens.len() < self.settings.max_length
            {
                positions.push(position as i64);
                going_on.push(row);
            }
        }
        if (1..count).contains(&going_on.len()) {
            self.stepper.select_rows(&Tensor::new(positions)?)?;
        }
        let latest: Vec<i64> = going_on.iter().filter_map(|row| row.tokens.last().copied()).collect();
        self.pending = Tensor::from_slice(&latest, [latest.len(), 1])?;
        self.rows = going_on;
        Ok(made)
    }

    /// All new tokens of each of the `count` rows.
    pub(crate) fn finish(mut self, count: usize) -> Result<Vec<Vec<i64>>> {
        let mut outputs = vec![Vec::new(); count];
        while !self.rows.is_empty() {
            self.step()?.into_iter().for_each(|(index, token)| outputs[index].push(token));
        }
        Ok(outputs)
    }

    /// The new tokens of the only row, as they are made.
    pub(crate) fn stream<'a>(mut self) -> Tokens<'a>
    where
        S: 'a,
    {
        let next = move || match self.rows.is_empty() {
            true => None,
            false => self.step().map(|made| Some(made.first()?.1)).transpose(),
        };
        Tokens(Box::new(std::iter::from_fn(next)))
    }
}

/// The new tokens of a generation. Each is computed when it is asked for, so dropping this stops the model.
#[must_use = "no token is made until it is asked for"]
pub struct Tokens<'a>(Box<dyn Iterator<Item = Result<i64>> + 'a>);

impl Iterator for Tokens<'_> {
    type Item = Result<i64>;

    fn next(&mut self) -> Option<Result<i64>> {
        self.0.next()
    }
}
