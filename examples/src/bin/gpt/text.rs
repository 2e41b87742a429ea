//! Text to train on, and its tokens.

use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind};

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
    Pretrained(Box<tokenizers::Tokenizer>),
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, "tokenizer", cause)
}

impl Tokenizer {
    #[cfg(feature = "pretrained")]
    pub(crate) fn pretrained(model: &str) -> Result<Self> {
        let path = tapegrad_examples::model_file(model, "tokenizer.json")?;
        let tokenizer =
            tokenizers::Tokenizer::from_file(&path).map_err(|error| failure(error).within(path.display()))?;
        Ok(Self::Pretrained(Box::new(tokenizer)))
    }

    #[cfg(not(feature = "pretrained"))]
    pub(crate) fn pretrained(_: &str) -> Result<Self> {
        Err(failure("this program was built without `--features pretrained`"))
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Bytes => text.bytes().map(i64::from).collect(),
            #[cfg(feature = "pretrained")]
            Self::Pretrained(inner) => {
                inner.encode_fast(text, false).map_err(failure)?.get_ids().iter().map(|&id| id.into()).collect()
            }
        })
    }

    /// The text, without the control characters that a terminal would obey.
    pub(crate) fn decode(&self, tokens: &[i64]) -> Result<String> {
        let text = match self {
            Self::Bytes => String::from_utf8_lossy(&Vec::from_iter(tokens.iter().map(|&id| id as u8))).into_owned(),
            #[cfg(feature = "pretrained")]
            Self::Pretrained(inner) => {
                inner.decode(&Vec::from_iter(tokens.iter().map(|&id| id as u32)), true).map_err(failure)?
            }
        };
        Ok(text.replace(|c: char| c.is_control() && c != '\n', " "))
    }
}
