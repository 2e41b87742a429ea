//! JSON, taken apart one level at a time. As a tree of values, a header could take a hundred times its size.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The most members of one object: tensors, or pieces of metadata.
pub(crate) const MOST_MEMBERS: usize = 1 << 20;

/// The members of an object in their order, with their values still as text.
pub(crate) struct Members<'a>(pub(crate) Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    pub(crate) fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    /// Takes out the member `key`, if it is an object, for its own members.
    pub(crate) fn take_object(&mut self, key: &str) -> serde_json::Result<Option<Self>> {
        let found = self.0.extract_if(.., |member| member.0 == key).last();
        found.map_or(Ok(None), |(_, value)| serde_json::from_str(value.get()))
    }

    /// The value of the member `key`.
    pub(crate) fn get<T: Deserialize<'a>>(&self, key: &'static str) -> serde_json::Result<T> {
        let (_, value) = self.0.iter().find(|member| member.0 == key).ok_or_else(|| de::Error::missing_field(key))?;
        serde_json::from_str(value.get())
    }

    /// The members that are strings.
    pub(crate) fn texts(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().filter_map(|(key, value)| Some((key, serde_json::from_str(value.get()).ok()?)))
    }
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MOST_MEMBERS {
                return Err(de::Error::custom(format_args!("an object passes the limit of {MOST_MEMBERS} members")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}
