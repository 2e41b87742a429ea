//! The description of a tokenizer, as a `tokenizer.json` has it, from the other forms in which models come with one.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use serde_json::{Map, Value, json};
use tapegrad_io::GgufArray;

use super::failure;
use crate::loading::{Config, GgufMetadata, Source};
use crate::prelude::*;

/// The description and the settings of the tokenizer in a folder or on the hub.
pub(super) fn of_files(source: &Source) -> Result<(Vec<u8>, Config)> {
    let mut settings = source.config("tokenizer_config.json")?;
    for (role, token) in source.config("special_tokens_map.json")?.values {
        settings.values.entry(role).or_insert(token);
    }
    if let Some(template) = source.file("chat_template.jinja")? {
        settings.values.insert("chat_template".into(), fs::read_to_string(template)?.into());
    }
    if let Some(path) = source.file("tokenizer.json")? {
        return Ok((reconciled(fs::read(path)?, &settings)?, settings));
    }
    let Some(path) = source.file("vocab.txt")? else { bail!(Io, "", "it has no tokenizer.json") };
    let additions = source.config("added_tokens.json")?.parse()?;
    Ok((word_pieces(&fs::read_to_string(path)?, additions, &settings)?.to_string().into(), settings))
}

/// For some classes of tokenizers, `transformers` goes by their settings where an older `tokenizer.json` disagrees.
fn reconciled(description: Vec<u8>, settings: &Config) -> Result<Vec<u8>> {
    let class = settings.get::<String>("tokenizer_class")?.unwrap_or_default();
    if !class.starts_with("LlamaTokenizer") && !class.contains("BertTokenizer") {
        return Ok(description);
    }
    let mut description: Map<String, Value> = serde_json::from_slice(&description).map_err(failure)?;
    let normalizer = description.entry("normalizer").or_insert(Value::Null);
    if let Some(lowercases) = settings.get::<bool>("do_lower_case")?.filter(|_| normalizer["type"] == "BertNormalizer")
    {
        normalizer["lowercase"] = lowercases.into();
    }
    // Llama 2's `Prepend` normalizer puts a space after every special token, and not only before the text.
    if normalizer["normalizers"][0]["type"] == "Prepend" && settings.get("legacy")? != Some(true) {
        *normalizer = Value::Null;
        description.insert("pre_tokenizer".into(), spaces(settings.get("add_prefix_space")?.unwrap_or(true)));
    }
    Ok(Value::from(description).to_string().into())
}

/// The step that writes SentencePiece's mark for each space, and for one before the text if it `adds_space`.
fn spaces(adds_space: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": if adds_space { "first" } else { "never" }, "split": false})
}

fn numbered<'a>(tokens: impl Iterator<Item = &'a str>) -> Map<String, Value> {
    tokens.enumerate().map(|(id, token)| (token.to_owned(), id.into())).collect()
}

/// A token that is matched before the text is split.
fn added(id: usize, token: &str, is_special: bool) -> Value {
    json!({"id": id, "content": token, "special": is_special, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
}

/// BERT's tokenizer, from one token per line and the numbers of any `additions`.
fn word_pieces(lines: &str, additions: BTreeMap<String, usize>, settings: &Config) -> Result<Value> {
    const SPECIAL: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
    let vocabulary = numbered(lines.lines());
    let special = lines.lines().enumerate().filter(|(_, token)| SPECIAL.contains(token));
    let mut whole: BTreeMap<_, _> = special.map(|(id, token)| (id, added(id, token, true))).collect();
    for (token, id) in additions {
        whole.entry(id).or_insert(added(id, &token, false))["normalized"] = true.into();
    }
    let described: BTreeMap<usize, Map<_, _>> = settings.get("added_tokens_decoder")?.unwrap_or_default();
    for (id, properties) in described {
        let token = whole.entry(id).or_insert(added(id, "", false));
        properties.into_iter().for_each(|(name, value)| token[name] = value);
    }
    Ok(json!({
        "added_tokens": whole.into_values().collect::<Vec<_>>(),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars")?.unwrap_or(true),
            "strip_accents": settings.get::<bool>("strip_accents")?,
            "lowercase": settings.get("do_lower_case")?.unwrap_or(true),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", vocabulary.get("[CLS]")], "sep": ["[SEP]", vocabulary.get("[SEP]")]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": vocabulary,
        },
    }))
}

/// The description and the settings of the tokenizer in a GGUF file.
pub(super) fn of_gguf(metadata: &GgufMetadata) -> Result<(Vec<u8>, Config)> {
    /// llama.cpp's numbers for kinds of tokens.
    const UNKNOWN: i32 = 2;
    const CONTROL: i32 = 3;
    const USER_DEFINED: i32 = 4;

    let own = |key: &str| metadata.get(&format!("tokenizer.ggml.{key}"));
    let Some(GgufArray::String(tokens)) = metadata.list("tokenizer.ggml.tokens") else {
        bail!(Format, "", "it has no vocabulary")
    };
    let token_of =
        |role: &str| own(&format!("{role}_token_id")).as_u64().and_then(|id| Some((id, tokens.get(id as usize)?)));
    let is_sentence_piece = own("model") == "llama";
    let mut description = match own("model").as_str() {
        Some("gpt2") => byte_pairs(metadata, &own("pre"))?,
        Some("llama") => sentence_pieces(metadata, tokens, own("add_space_prefix") != false)?,
        _ => bail!(Format, "", "its tokenizer is {}, but gpt2 and llama are implemented", own("model")),
    };
    description["model"]["vocab"] = numbered(tokens.iter().map(String::as_str)).into();

    let kinds =
        if let Some(GgufArray::I32(kinds)) = metadata.list("tokenizer.ggml.token_type") { &kinds[..] } else { &[] };
    let whole =
        tokens.iter().zip(kinds).enumerate().filter(|(_, (_, kind))| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
    description["added_tokens"] = whole.map(|(id, (token, &kind))| added(id, token, kind != USER_DEFINED)).collect();
    let adds_start = own("add_bos_token").as_bool().unwrap_or(is_sentence_piece || own("pre") == "llama-bpe");
    if let Some((id, start)) = token_of("bos").filter(|_| adds_start) {
        let part = |name: &str| {
            [json!({"SpecialToken": {"id": start, "type_id": 0}}), json!({"Sequence": {"id": name, "type_id": 0}})]
        };
        description["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": part("A"),
            "pair": ([part("A"), part("B")].concat()),
            "special_tokens": {start: {"id": start, "ids": [id], "tokens": [start]}},
        });
    }

    let text_of = |role: &str| token_of(role).map(|(_, text)| text);
    let settings = json!({
        "chat_template": metadata.get("tokenizer.chat_template"),
        "bos_token": text_of("bos"),
        "eos_token": text_of("eos"),
        "pad_token": text_of("padding"),
    });
    Ok((description.to_string().into(), Config::new("its metadata", settings)?))
}

/// Byte-level BPE. A file names the way in which its text is split into words, but does not describe it.
fn byte_pairs(metadata: &GgufMetadata, splitting: &Value) -> Result<Value> {
    let Some(GgufArray::String(merges)) = metadata.list("tokenizer.ggml.merges") else {
        bail!(Format, "", "it has no merges")
    };
    let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
    let words = |digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    };
    let steps = match splitting.as_str() {
        Some("gpt-2") => vec![bytes(true)],
        Some("smollm") => vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)],
        Some("qwen2" | "deepseek-r1-qwen") => vec![words(r"\p{N}"), bytes(false)],
        Some("llama-bpe") => vec![words(r"\p{N}{1,3}"), bytes(false)],
        _ => bail!(
            Format,
            "",
            "its text is split as for {splitting}, but gpt-2, smollm, qwen2 and llama-bpe are implemented"
        ),
    };
    Ok(json!({
        "normalizer": splitting.as_str().filter(|name| name.contains("qwen")).map(|_| json!({"type": "NFC"})),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": bytes(true),
        "model": {"type": "BPE", "merges": merges, "ignore_merges": splitting == "llama-bpe"},
    }))
}

/// SentencePiece's BPE, which has a score for each token in place of a list of merges.
fn sentence_pieces(metadata: &GgufMetadata, tokens: &[String], adds_space: bool) -> Result<Value> {
    let Some(GgufArray::F32(scores)) = metadata.list("tokenizer.ggml.scores") else {
        bail!(Format, "", "its tokens have no scores")
    };
    let ids: HashMap<&str, usize> = tokens.iter().map(String::as_str).zip(0..).collect();
    let mut merges = Vec::new();
    for (token, score) in tokens.iter().zip(scores) {
        let halves = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
        merges.extend(halves.filter(|(a, b)| ids.contains_key(a) && ids.contains_key(b)).map(|pair| (score, pair)));
    }
    merges.sort_by(|a, b| b.0.total_cmp(a.0));
    Ok(json!({
        "pre_tokenizer": spaces(adds_space),
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0},
        ]},
        "model": {"type": "BPE", "merges": merges.iter().map(|(_, pair)| pair).collect::<Vec<_>>(), "byte_fallback": true},
    }))
}
