//! Tokenizers whose settings are spread over several files. The expected tokens are those of `transformers`.

use std::fs;

use serde_json::{Value, json};
use tapegrad_models::*;
use tapegrad_tensor::Result;
use tempfile::TempDir;

use crate::{assert_close, edited};

fn with_files(model: &str, settings: Value, others: &[(&str, String)]) -> Result<TempDir> {
    let folder = edited(model, "tokenizer_config.json", settings)?;
    others.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

fn numbered(tokens: &[&str]) -> Value {
    tokens.iter().zip(0..).map(|(token, id)| (token.to_string(), Value::from(id))).collect()
}

#[test]
fn the_spans_of_robertas_tokens_are_whole_words() -> Result<()> {
    let description = json!({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1], "trim_offsets": true, "add_prefix_space": false},
        "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": numbered(&["<s>", "</s>", "<unk>", "Ada", "Ġin", "ĠÃĸsterreich"])},
    });
    let folder = with_files("bert-token", json!({}), &[("tokenizer.json", description.to_string())])?;
    let text = "Ada in Österreich";
    let labels = TokenClassifier::from_pretrained(&folder)?.label(text)?;
    assert_eq!(Vec::from_iter(labels.into_iter().map(|token| &text[token.span])), ["Ada", "in", "Österreich"]);
    Ok(())
}

#[test]
fn llama_2_gets_a_space_after_special_tokens_only_in_its_legacy_form() -> Result<()> {
    let description = json!({
        "added_tokens": [{"id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]},
        "model": {"type": "BPE", "vocab": numbered(&["<s>", "▁", "a"]), "merges": []},
    });
    for (legacy, expected) in [(false, &[1, 2, 0, 2, 1, 2][..]), (true, &[1, 2, 0, 1, 2, 1, 2])] {
        let settings = json!({"tokenizer_class": "LlamaTokenizer", "legacy": legacy});
        let folder = with_files("bert", settings, &[("tokenizer.json", description.to_string())])?;
        assert_eq!(Tokenizer::from_pretrained(&folder)?.encode("a<s>a a")?, expected);
    }
    Ok(())
}

#[test]
fn tokens_that_were_added_to_a_plain_vocabulary_stay_whole() -> Result<()> {
    let vocabulary = ("vocab.txt", "[UNK]\n[CLS]\n[SEP]\nco\n##vid\n".to_owned());
    let in_settings = json!({"added_tokens_decoder": {"5": {"content": "covid", "normalized": true}}});
    for folder in [
        with_files("bert", json!({}), &[vocabulary.clone(), ("added_tokens.json", json!({"covid": 5}).to_string())])?,
        with_files("bert", in_settings, &[vocabulary])?,
    ] {
        assert_eq!(Tokenizer::from_pretrained(&folder)?.encode("co Covid")?, [1, 3, 5, 2]);
    }
    Ok(())
}

#[test]
fn a_template_has_the_variables_and_the_tags_of_transformers() -> Result<()> {
    let template = "{% if tools is not none %}?{% endif %}{%- generation %}{{ unk_token }}{% endgeneration -%} !";
    let files = [
        ("chat_template.jinja", template.to_owned()),
        ("special_tokens_map.json", json!({"unk_token": {"content": "<unk>"}}).to_string()),
    ];
    let tokenizer = Tokenizer::from_pretrained(with_files("llama", json!({}), &files)?)?;
    assert_eq!(tokenizer.apply_chat_template(&[], false)?, "<unk>!");
    Ok(())
}

#[test]
fn an_embedder_keeps_to_its_tokenizers_length() -> Result<()> {
    let folder = with_files("bert", json!({"model_max_length": 8}), &[])?;
    assert_eq!(SentenceEmbedder::from_pretrained(&folder)?.max_length()?, 8);
    Ok(())
}

#[test]
fn an_embedder_has_its_default_prompt_and_width() -> Result<()> {
    let vocabulary = ("vocab.txt", "[UNK]\n[CLS]\n[SEP]\nquery\nferry\n".to_owned());
    let settings = json!({"prompts": {"search": "query "}, "default_prompt_name": "search", "truncate_dim": 3});
    let files = [vocabulary, ("config_sentence_transformers.json", settings.to_string())];
    let embed = |files, text| {
        let folder = with_files("bert", json!({}), files)?;
        SentenceEmbedder::from_pretrained(&folder)?.embed([text])
    };
    assert_close(&embed(&files, "ferry")?, &embed(&files[..1], "query ferry")?.narrow(1, 0, 3)?, 0.0);
    Ok(())
}

#[test]
fn whisper_is_told_the_language_and_the_task_of_its_settings() -> Result<()> {
    let tokens = Vec::from_iter((0..40).map(|id| format!("t{id}")));
    let vocabulary = numbered(&Vec::from_iter(tokens.iter().map(String::as_str)));
    let description = json!({"model": {"type": "WordLevel", "unk_token": "t0", "vocab": vocabulary}});
    let samples = tapegrad_tensor::Tensor::arange(8000)?.sin()?;
    for (mut settings, prompt) in [
        (json!({"language": "german"}), [2, 31, 33, 35]),
        (json!({"language": "<|hi|>", "task": "translate"}), [2, 32, 34, 35]),
        (json!({"forced_decoder_ids": [[1, 31], [2, 34]]}), [2, 31, 34, 35]),
    ] {
        settings["lang_to_id"] = json!({"<|en|>": 30, "<|de|>": 31, "<|hi|>": 32});
        settings["task_to_id"] = json!({"transcribe": 33, "translate": 34});
        settings["no_timestamps_token_id"] = json!(35);
        let folder = edited("whisper", "generation_config.json", settings)?;
        fs::write(folder.path().join("tokenizer.json"), description.to_string())?;
        let model = Whisper::from_pretrained(&folder)?;
        let spectrogram = model.log_mel(&samples)?.unsqueeze(0)?;
        let after = |prompt: &[i64]| model.tokenizer()?.decode(&model.generate(&spectrogram, prompt, |o| o)?[0]);
        assert_eq!(model.transcribe(&samples)?, after(&prompt)?);
        assert_ne!(after(&prompt)?, after(&[2, 30, 33, 35])?);
    }
    Ok(())
}
