//! Text to train on, and its tokens.

use tapegrad::prelude::*;
use tapegrad_examples::printable;

/// Sentences from a small grammar, the same for every seed.
pub(crate) fn fables() -> Result<String> {
    const PHRASES: [[&str; 6]; 5] = [
        ["The ", "One ", "That ", "At dawn the ", "Last winter the ", "Now and then the "],
        ["old ", "clever ", "hungry ", "small ", "proud ", "sleepy "],
        ["fox ", "heron ", "miller ", "badger ", "sailor ", "crow "],
        ["hid a coin ", "found an egg ", "sang a song ", "lost a key ", "built a boat ", "told a lie "],
        ["by the river.", "under the oak.", "in the barn.", "on the hill.", "near the well.", "behind the mill."],
    ];
    let picks = Tensor::randint_with(0, 6, [1000, 5], |o| o.generator(Generator::new(0)))?.to_vec::<i64>()?;
    let sentence = |picks: &[i64]| PHRASES.iter().zip(picks).map(|(all, &pick)| all[pick as usize]).collect::<String>();
    Ok(picks.chunks(5).map(|picks| sentence(picks) + "\n").collect())
}

pub(crate) enum Tokenizer {
    /// Each byte is a token.
    Bytes,
    #[cfg(feature = "pretrained")]
    Pretrained(Box<tapegrad::models::Tokenizer>),
}

impl Tokenizer {
    #[cfg(feature = "pretrained")]
    pub(crate) fn pretrained(model: &str) -> Result<Self> {
        Ok(Self::Pretrained(Box::new(tapegrad::models::Tokenizer::from_pretrained(model)?)))
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<i64>> {
        match self {
            Self::Bytes => Ok(text.bytes().map(i64::from).collect()),
            #[cfg(feature = "pretrained")]
            Self::Pretrained(inner) => inner.encode_with(text, |o| o.add_special_tokens(false)),
        }
    }

    /// The text, ready to be printed.
    pub(crate) fn decode(&self, tokens: &[i64]) -> Result<String> {
        Ok(printable(&match self {
            Self::Bytes => String::from_utf8_lossy(&Vec::from_iter(tokens.iter().map(|&id| id as u8))).into_owned(),
            #[cfg(feature = "pretrained")]
            Self::Pretrained(inner) => inner.decode(tokens)?,
        }))
    }
}
