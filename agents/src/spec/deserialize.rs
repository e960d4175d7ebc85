//! Deserialises [`Settings`] from the keys of an agent file.
//!
//! A file spells values as the command line does, and is as lenient: see [`Lenient`]. The free
//! functions are for `#[serde(deserialize_with)]`, and apply those of [`parse`].

use std::{fmt::Display, slice, time::Duration};

use haltable::model::Dialect;
use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeOwned, Error, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Map, Value};

use crate::spec::{
    parse,
    settings::{
        ApprovalSettings, Budgets, ModelSettings, PerToolSettings, Settings, TokenPrices,
        ToolSettings,
    },
};

/// Why a key's value was refused.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("the value is of the wrong type")]
    WrongType,
    #[error("{0}")]
    Invalid(String),
}

impl Error for ValueError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Invalid(message.to_string())
    }
}

impl Settings {
    /// Deserialises settings from a file's keys. Unknown keys are ignored.
    ///
    /// Each group is deserialised by itself, because `#[serde(flatten)]` would hide the types of
    /// its fields from [`Lenient`].
    pub(crate) fn from_keys(keys: &Map<String, Value>) -> Result<Self, ValueError> {
        Ok(Self {
            model: group(keys)?,
            budgets: group(keys)?,
            tools: ToolSettings {
                has_host_list: keys.contains_key("allow_host"),
                has_read_list: keys.contains_key("read"),
                per_tool: group(keys)?,
                ..group(keys)?
            },
            approval: group(keys)?,
            ..group(keys)?
        })
    }

    /// Returns the keys that [`from_keys`](Self::from_keys) knows.
    pub(crate) fn key_names() -> Vec<&'static str> {
        [
            field_names::<Self>(),
            field_names::<ModelSettings>(),
            field_names::<Budgets>(),
            field_names::<ToolSettings>(),
            field_names::<PerToolSettings>(),
            field_names::<ApprovalSettings>(),
        ]
        .concat()
    }
}

fn group<T: DeserializeOwned>(keys: &Map<String, Value>) -> Result<T, ValueError> {
    let entries = keys.iter().map(|(key, value)| (key.as_str(), Lenient(value)));
    T::deserialize(MapDeserializer::new(entries))
}

pub fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    parse::seconds(&String::deserialize(input)?).map(Some).map_err(Error::custom)
}

pub fn positive<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: parse::Integer,
{
    parse::positive(&String::deserialize(input)?).map(Some).map_err(Error::custom)
}

pub fn dialect<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Dialect>, D::Error> {
    String::deserialize(input)?.parse().map(Some).map_err(Error::custom)
}

pub fn tool_search<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    parse::tool_search_text(&String::deserialize(input)?).map(Some).map_err(Error::custom)
}

pub fn prices<'de, D: Deserializer<'de>>(input: D) -> Result<Option<TokenPrices>, D::Error> {
    let amounts = Vec::<String>::deserialize(input)?;
    parse::prices(&amounts.join(",")).map(Some).map_err(Error::custom)
}

pub fn body_fields<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, Value)>, D::Error> {
    let fields = Vec::<String>::deserialize(input)?;
    fields.iter().map(|field| parse::body_field(field).map_err(Error::custom)).collect()
}

pub fn variable_names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(input)?;
    names.iter().map(|name| parse::variable_name(name).map_err(Error::custom)).collect()
}

/// Deserialises a list in which one item may hold several, with commas between them.
pub fn comma_list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let items = Vec::<String>::deserialize(input)?;
    Ok(items.iter().flat_map(|item| item.split(',')).map(String::from).collect())
}

pub fn optional_comma_list<'de, D>(input: D) -> Result<Option<Vec<String>>, D::Error>
where
    D: Deserializer<'de>,
{
    comma_list(input).map(Some)
}

/// A deserialiser for one key's value, which converts it to the type of its field.
///
/// A number may be in quotes, a number counts as text, and a single value counts as a list of one.
/// The variants of an enum are spelt with `-` for `_`. No float may be negative.
struct Lenient<'a>(&'a Value);

impl Lenient<'_> {
    fn text(&self) -> Result<String, ValueError> {
        match self.0 {
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(ValueError::WrongType),
        }
    }
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.0.deserialize_any(visitor).map_err(Error::custom)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor
            .visit_bool(self.0.as_bool().ok_or_else(|| ValueError::custom("give true or false"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_u32(parse::integer(&self.text()?, 0).map_err(ValueError::custom)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_u64(self.text()?.parse().map_err(ValueError::custom)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_f64(parse::amount(&self.text()?).map_err(ValueError::custom)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let items = match self.0 {
            Value::Array(items) => items.as_slice(),
            single => slice::from_ref(single),
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        let text = self.text()?;
        let spellings: Vec<_> = variants.iter().map(|variant| variant.replace('_', "-")).collect();
        match spellings.iter().position(|spelling| *spelling == text) {
            Some(index) => visitor.visit_enum(variants[index].into_deserializer()),
            None => Err(ValueError::Invalid(format!("give one of: {}", spellings.join(", ")))),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, ValueError> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Returns the names of a struct's fields, which its derived `Deserialize` passes to a deserialiser.
fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    let _ = T::deserialize(FieldRecorder(&mut names));
    names
}

/// A deserialiser that records the field names that it is asked for, and then fails.
struct FieldRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldRecorder<'_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, ValueError> {
        Err(ValueError::WrongType)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        _visitor: V,
    ) -> Result<V::Value, ValueError> {
        *self.0 = fields;
        Err(ValueError::WrongType)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
