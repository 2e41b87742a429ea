//! Chat templates, which are written in Jinja.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, context};
use serde::Serialize;
use time::OffsetDateTime;

use super::{Tokenizer, failure};
use crate::prelude::*;

/// The steps that a template may take. It comes with the model, so it must not be able to run forever.
const MOST_STEPS: u64 = 10_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message of any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

pub(super) fn render(tokenizer: &Tokenizer, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
    let given = tokenizer.setting("chat_template");
    let named = given.as_array().into_iter().flatten().find(|entry| entry["name"] == "default");
    let Some(template) = named.map_or(given, |entry| &entry["template"]).as_str() else {
        bail!(Format, "tokenizer", "the model has no chat template, so it was not trained to chat");
    };

    // These are the settings and functions that `transformers` gives a template.
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failure)?);
    jinja.set_fuel(Some(MOST_STEPS));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |cause: String| Err::<(), _>(Error::new(ErrorKind::InvalidOperation, cause)));
    jinja.add_function("strftime_now", strftime_now);

    for role in ["bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token"] {
        jinja.add_global(role, tokenizer.special(role).unwrap_or_default());
    }

    let messages = minijinja::Value::from(minijinja::value::Serde(messages));
    let variables = context! { messages, add_generation_prompt, tools => (), documents => () };
    let rendered = jinja.render_str(&without_generation_tags(template), variables);
    rendered.map_err(|error| failure(format_args!("its chat template fails: {error}")))
}

/// `{% generation %}` is a tag of `transformers`. It marks what the assistant says, and changes nothing in the text.
fn without_generation_tags(template: &str) -> String {
    let replace = |part: &str| match part.split("%}").next().unwrap_or_default().trim_matches(['-', '+', ' ']) {
        "generation" => part.replacen("generation", "if true", 1),
        "endgeneration" => part.replacen("endgeneration", "endif", 1),
        _ => part.to_owned(),
    };
    template.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidOperation, cause);
    let format =
        time::format_description::parse_strftime_borrowed(format).map_err(|error| invalid(error.to_string()))?;
    OffsetDateTime::now_utc().format(&format).map_err(|error| invalid(error.to_string()))
}
