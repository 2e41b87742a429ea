//! A model's JSON settings.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tapegrad_tensor::{Error, ErrorKind};

use crate::prelude::*;

/// The contents of a file such as `config.json`.
#[derive(Clone)]
pub(crate) struct Config {
    file: String,
    pub(crate) values: Map<String, Value>,
}

impl Config {
    pub(crate) fn new(file: &str, values: Value) -> Result<Self> {
        let Value::Object(values) = values else { bail!(Format, "", "{file} is no JSON object") };
        Ok(Self { file: file.into(), values })
    }

    /// The settings as a struct. A key that it has no field for is passed over, as `transformers` passes over those that
    /// it does not know. Those that it knows must be named in [`require_defaults`](Self::require_defaults).
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.values).map_err(|error| self.fault(error))
    }

    /// One setting, unless it is absent or null.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| self.fault(format_args!("{key}: {error}")))
    }

    /// Adds those of the `defaults` whose keys are absent.
    pub(crate) fn with_defaults(&self, defaults: Value) -> Result<Self> {
        let mut all = Self::new(&self.file, defaults)?;
        all.values.extend(self.values.clone());
        Ok(all)
    }

    /// Fails if a key of `defaults` has another value here, since nothing else is implemented.
    pub(crate) fn require_defaults(&self, defaults: Value) -> Result<()> {
        for (key, default) in defaults.as_object().into_iter().flatten() {
            let is_default =
                |value: &Value| value == default || (value.is_number() && value.as_f64() == default.as_f64());
            if let Some(value) = self.values.get(key).filter(|value| !value.is_null() && !is_default(value)) {
                return Err(self.fault(format_args!("{key} is {:.80}, which is not implemented", value.to_string())));
            }
        }
        Ok(())
    }

    /// The `model_type`, which must be one of those that the task `has`.
    pub(crate) fn model_type(&self, has: &[&'static str]) -> Result<&'static str> {
        self.require_defaults(json!({"quantization_config": null, "pruned_heads": {}, "add_cross_attention": false}))?;
        let own = self.get::<String>("model_type")?.unwrap_or_default();
        let known = has.iter().copied().find(|&known| known == own);
        known.ok_or_else(|| self.fault(format_args!("the model_type is {own:?}, but this task has {}", has.join(", "))))
    }

    /// The names of the classes. Without any, `transformers` assumes two.
    pub(crate) fn labels(&self) -> Result<Vec<String>> {
        let Some(by_number) = self.get::<BTreeMap<usize, String>>("id2label")? else {
            let count = self.get::<u16>("num_labels")?.unwrap_or(2);
            return Ok((0..count).map(|class| format!("LABEL_{class}")).collect());
        };
        if !by_number.keys().copied().eq(0..by_number.len()) {
            return Err(self.fault("the classes of id2label do not count from 0 without gaps"));
        }
        Ok(by_number.into_values().collect())
    }

    pub(crate) fn set_labels(&mut self, labels: &[String]) -> Result<()> {
        ensure!(!labels.is_empty(), Argument, "", "the list of labels is empty");
        let by_number: BTreeMap<_, _> = labels.iter().enumerate().collect();
        let by_name: BTreeMap<_, _> = labels.iter().zip(0..).collect();
        self.values.insert("id2label".into(), json!(by_number));
        self.values.insert("label2id".into(), json!(by_name));
        self.values.retain(|key, _| !["num_labels", "_num_labels", "problem_type"].contains(&&**key));
        Ok(())
    }

    pub(crate) fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Format, "", format!("in {}, {cause}", self.file))
    }
}
