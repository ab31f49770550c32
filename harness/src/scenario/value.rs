//! The kinds of value that steps take. A number reads the same quoted or bare.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::yaml::{self, Located};

/// A name that an earlier step declares or a later one uses.
pub type Name = Located<String>;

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

/// Reads a type from a scalar through its `FromStr`, and describes it to editors with a pattern.
macro_rules! scalar {
    ($type:ident, $pattern:literal) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "pattern": $pattern })
            }
        }
    };
}

/// A Kubernetes quantity: its spelling, which is what the API server is sent, and its value rounded up.
#[derive(Debug, Clone)]
pub struct Size {
    pub text: String,
    pub value: u128,
}

scalar!(
    Size,
    r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$"
);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("`{text}` is not a size: write one such as `64Mi`");
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let digits = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, unit) = unsigned.split_at(digits);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mantissa: u128 = format!("{whole}{fraction}").parse().map_err(|_| bad())?;
        let (twos, tens) = if let Some((_, step)) =
            BINARY.iter().zip(1..).find(|(name, _)| **name == unit)
        {
            (10 * step, 0)
        } else if let Some((_, step)) = DECIMAL.iter().zip(-3..).find(|(name, _)| **name == unit) {
            (0, 3 * step)
        } else if let Some(exponent) = unit
            .strip_prefix(['e', 'E'])
            .and_then(|power| power.parse::<i16>().ok())
        {
            (0, i64::from(exponent))
        } else {
            let spellings: Vec<_> = DECIMAL[3..]
                .iter()
                .chain(&BINARY)
                .map(|unit| format!("{number}{unit}"))
                .collect();
            return Err(yaml::unknown(
                "size",
                text,
                spellings.iter().map(String::as_str),
            ));
        };
        let tens = tens - i64::try_from(fraction.len()).map_err(|_| bad())?;
        let exact = || {
            let (scaled, power) = (
                mantissa.checked_mul(1 << twos)?,
                10u128.checked_pow(tens.abs().try_into().ok()?)?,
            );
            if tens < 0 {
                Some(scaled.div_ceil(power))
            } else {
                scaled.checked_mul(power)
            }
        };
        Ok(Self {
            text: text.into(),
            value: exact().ok_or_else(|| format!("the size `{text}` is out of range"))?,
        })
    }
}

/// A number in the largest binary unit that it is a whole multiple of.
pub fn spell(value: u128) -> String {
    let mut units = BINARY
        .iter()
        .enumerate()
        .map(|(step, unit)| (unit, 10 * (step + 1)))
        .rev();
    match units.find(|(_, bits)| value > 0 && value.is_multiple_of(1 << bits)) {
        Some((unit, bits)) => format!("{}{unit}", value >> bits),
        None => value.to_string(),
    }
}

/// A length of time, such as `500ms`, `30s` or `1m30s`. A bare number is seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(pub Duration);

scalar!(Span, r"^([0-9]+(\.[0-9]+)?(ms|s|m|h)?)+$");

const LONGEST_SPAN: f64 = 24.0 * 3600.0;

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad =
            || format!("`{text}` is not a time of up to 24h: write one such as `30s` or `2m`");
        let (mut rest, mut seconds) = (text, 0.0);
        loop {
            let digits = rest
                .find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(rest.len());
            let letters = rest[digits..]
                .find(|c: char| c.is_ascii_digit())
                .map_or(rest.len(), |end| digits + end);
            let unit = match &rest[digits..letters] {
                "ms" => 0.001,
                "s" => 1.0,
                "" if rest == text => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                _ => return Err(bad()),
            };
            seconds += rest[..digits].parse::<f64>().map_err(|_| bad())? * unit;
            rest = &rest[letters..];
            if rest.is_empty() {
                return if seconds <= LONGEST_SPAN {
                    Ok(Self(Duration::from_secs_f64(seconds)))
                } else {
                    Err(bad())
                };
            }
        }
    }
}

/// A value with a short spelling, a scalar, and a long one, a mapping.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Either<Short, Long> {
    Short(Short),
    Long(Long),
}

/// Written out because an untagged enum would lose both the line and the cause of an error.
impl<'de, Short: FromStr<Err: Display>, Long: Deserialize<'de>> Deserialize<'de>
    for Either<Short, Long>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<Short, Long>(std::marker::PhantomData<(Short, Long)>);
        impl<'de, Short: FromStr<Err: Display>, Long: Deserialize<'de>> Visitor<'de>
            for Reader<Short, Long>
        {
            type Value = Either<Short, Long>;
            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a word, a number or a mapping")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                text.parse().map(Either::Short).map_err(E::custom)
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
                Long::deserialize(MapAccessDeserializer::new(map)).map(Either::Long)
            }
        }
        deserializer.deserialize_any(Reader(std::marker::PhantomData))
    }
}

/// One text, or a list of them.
#[derive(Debug, Clone, Default)]
pub struct Texts(pub Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader;
        impl<'de> Visitor<'de> for Reader {
            type Value = Vec<String>;
            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a text in quotes, or a list of texts")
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
        deserializer.deserialize_any(Reader).map(Self)
    }
}

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Texts".into()
    }
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer", "array"], "items": { "type": ["string", "number"] } })
    }
}

/// An exact number or size, or bounds on one.
pub type Amount = Either<Size, Bounds>;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "OpenBounds")]
pub struct Bounds {
    at_least: Option<Size>,
    at_most: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct OpenBounds {
    at_least: Option<Size>,
    at_most: Option<Size>,
}

impl TryFrom<OpenBounds> for Bounds {
    type Error = &'static str;

    fn try_from(OpenBounds { at_least, at_most }: OpenBounds) -> Result<Self, Self::Error> {
        match (&at_least, &at_most) {
            (None, None) => Err("bounds need `at-least` or `at-most`"),
            (Some(least), Some(most)) if least.value > most.value => {
                Err("`at-least` is above `at-most`")
            }
            _ => Ok(Self { at_least, at_most }),
        }
    }
}

impl Amount {
    pub fn admits(&self, found: u128) -> bool {
        match self {
            Self::Short(exact) => exact.value == found,
            Self::Long(Bounds { at_least, at_most }) => {
                at_least.iter().all(|least| found >= least.value)
                    && at_most.iter().all(|most| found <= most.value)
            }
        }
    }
}

impl Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Short(exact) => out.write_str(&exact.text),
            Self::Long(Bounds { at_least, at_most }) => {
                let bounds = [("at least", at_least), ("at most", at_most)];
                let said = bounds
                    .iter()
                    .filter_map(|(words, size)| Some(format!("{words} {}", size.as_ref()?.text)));
                out.write_str(&said.collect::<Vec<_>>().join(" and "))
            }
        }
    }
}

/// An error that a write or a command must end with.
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
    /// What programs print for it.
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
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("64Mi", 64 << 20)]
    #[case("1.5Gi", 3 << 29)]
    #[case(".5Ki", 512)]
    #[case("+5.k", 5000)]
    #[case("1500m", 2)]
    #[case("1e3", 1000)]
    #[case("1E", 1_000_000_000_000_000_000)]
    #[case("12E-1", 2)]
    #[case("100Ei", 100 << 60)]
    fn sizes_are_exact(#[case] text: &str, #[case] value: u128) {
        assert_eq!(text.parse::<Size>().unwrap().value, value);
    }

    #[rstest]
    #[case("64MiB", "did you mean `64Mi`?")]
    #[case("64mi", "did you mean `64Mi`?")]
    #[case("64 Gi", "did you mean `64Gi`?")]
    #[case("Mi", "is not a size")]
    #[case("-1", "is not a size")]
    #[case("1.2.3", "is not a size")]
    #[case("1e99", "out of range")]
    fn bad_sizes_say_why(#[case] text: &str, #[case] why: &str) {
        let error = text.parse::<Size>().unwrap_err();
        assert!(error.contains(why), "{error}");
    }

    #[rstest]
    #[case("3", Some(3000))]
    #[case("250ms", Some(250))]
    #[case("1m30s", Some(90_000))]
    #[case("1.5h", Some(5_400_000))]
    #[case("1m30", None)]
    #[case("3 days", None)]
    #[case("25h", None)]
    #[case("", None)]
    fn times_are_read(#[case] text: &str, #[case] millis: Option<u128>) {
        assert_eq!(
            text.parse::<Span>().ok().map(|span| span.0.as_millis()),
            millis
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_spelt_size_reads_back(count in 0u128..1 << 40, shift in 0u32..60) {
            prop_assert_eq!(spell(count << shift).parse::<Size>().unwrap().value, count << shift);
        }

        #[test]
        fn a_refusal_quotes_the_text(text in "[-+.0-9eEKMimsh é]{0,12}") {
            for error in [text.parse::<Size>().err(), text.parse::<Span>().err()].into_iter().flatten() {
                let quoted = format!("`{text}`");
                prop_assert!(error.contains(&quoted));
            }
        }
    }
}
