//! The types of the values in a step's fields. A number reads the same quoted or bare.

mod amount;
mod size;
mod span;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub use self::amount::Amount;
pub use self::size::{Size, format_size, quantity_at};
pub use self::span::TimeSpan;
use crate::yaml::Located;

/// A name that a step declares or refers to, with its line for error messages.
pub type Name = Located<String>;

/// The line number is not written in the file, so the schema is that of the value alone.
impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Implements `Deserialize` for a type through its `FromStr`, and `JsonSchema` as a YAML scalar
/// that matches a regular expression.
macro_rules! impl_scalar {
    ($type:ident, $pattern:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": ["string", "number"], "pattern": $pattern })
            }
        }
    };
}
use impl_scalar;

/// Splits `text` after its leading digits and decimal points.
fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    text.split_at(end.unwrap_or(text.len()))
}

/// A value with a short form, which is a scalar, and a long form, which is a mapping.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(untagged, inline)]
pub enum ShortOrLong<Short, Long> {
    Short(Short),
    Long(Long),
}

/// Implemented by hand, because `serde(untagged)` would lose the line and the cause of an error.
impl<'de, Short, Long> Deserialize<'de> for ShortOrLong<Short, Long>
where
    Short: FromStr<Err: Display>,
    Long: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherVisitor(PhantomData))
    }
}

struct EitherVisitor<Short, Long>(PhantomData<(Short, Long)>);

impl<'de, Short, Long> Visitor<'de> for EitherVisitor<Short, Long>
where
    Short: FromStr<Err: Display>,
    Long: Deserialize<'de>,
{
    type Value = ShortOrLong<Short, Long>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a word, a number or a mapping")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        text.parse().map(ShortOrLong::Short).map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(map)).map(ShortOrLong::Long)
    }
}

/// A list of strings. A list of one may be written as a single string.
#[derive(Debug, Clone, Default)]
pub struct Texts(pub Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextsVisitor).map(Self)
    }
}

struct TextsVisitor;

impl<'de> Visitor<'de> for TextsVisitor {
    type Value = Vec<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a text in quotes, or a list of texts")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![text.into()])
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Texts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "integer", "array"],
            "items": { "type": ["string", "number"] },
        })
    }
}

/// An error that a write or a script must fail with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Errno {
    Enospc,
    Edquot,
    Erofs,
    Eacces,
    Eperm,
    Enoent,
    Einval,
    Eio,
}

impl Errno {
    /// Returns the text that programs print for this error, as `strerror` gives it.
    pub fn message(self) -> &'static str {
        match self {
            Self::Enospc => "No space left on device",
            Self::Edquot => "Disk quota exceeded",
            Self::Erofs => "Read-only file system",
            Self::Eacces => "Permission denied",
            Self::Eperm => "Operation not permitted",
            Self::Enoent => "No such file or directory",
            Self::Einval => "Invalid argument",
            Self::Eio => "Input/output error",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn a_formatted_size_parses_to_the_same_value(count in 0u128..1 << 40, shift in 0u32..60) {
            let value = count << shift;
            prop_assert_eq!(format_size(value).parse::<Size>().unwrap().value, value);
        }

        #[test]
        fn a_parse_error_quotes_the_text(text in "[-+.0-9eEKMimsh é]{0,12}") {
            let quoted = format!("`{text}`");
            if let Err(error) = text.parse::<Size>() {
                prop_assert!(error.contains(&quoted));
            }
            if let Err(error) = text.parse::<TimeSpan>() {
                prop_assert!(error.contains(&quoted));
            }
        }
    }
}
