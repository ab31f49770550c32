//! Parses and formats sizes, which are written as Kubernetes quantities.

use std::str::FromStr;

use serde_json::Value;

use super::{impl_scalar, split_number};
use crate::suggest;

/// Each unit is 1024 times the one before.
const BINARY_UNITS: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Each unit is 1000 times the one before.
const DECIMAL_UNITS: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// How many of the decimal units are less than one.
const FRACTIONAL_UNITS: usize = 3;

/// A Kubernetes quantity, such as `64Mi`.
#[derive(Debug, Clone)]
pub struct Size {
    /// The quantity as it was written, which is what the API server is sent.
    pub text: String,
    /// The quantity's value, rounded up to a whole number.
    pub value: u128,
}

impl_scalar!(
    Size,
    r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$"
);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let not_a_size = || format!("`{text}` is not a size: write one such as `64Mi`");

        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (number, unit) = split_number(unsigned);

        // To keep the arithmetic exact, read 1.5 as 15 and divide the scale by ten.
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}");
        let mantissa: u128 = digits.parse().map_err(|_| not_a_size())?;
        let Some(mut scale) = Scale::of_unit(unit) else {
            return Err(unknown_unit_message(text, number));
        };
        scale.power_of_ten -= i64::try_from(fraction.len()).map_err(|_| not_a_size())?;

        let Some(value) = scale.apply(mantissa) else {
            return Err(format!("the size `{text}` is out of range"));
        };
        Ok(Self {
            text: text.into(),
            value,
        })
    }
}

/// A multiplier: a power of two times a power of ten.
struct Scale {
    power_of_two: u32,
    power_of_ten: i64,
}

impl Scale {
    /// Returns the multiplier of a suffix such as `Mi`, `k` or `e3`, if Kubernetes accepts it.
    fn of_unit(unit: &str) -> Option<Self> {
        for (name, power_of_1024) in BINARY_UNITS.into_iter().zip(1..) {
            if name == unit {
                return Some(Self {
                    power_of_two: 10 * power_of_1024,
                    power_of_ten: 0,
                });
            }
        }

        for (name, power_of_1000) in DECIMAL_UNITS.into_iter().zip(-3..) {
            if name == unit {
                return Some(Self::decimal(3 * power_of_1000));
            }
        }

        let exponent: i16 = unit.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self::decimal(exponent.into()))
    }

    fn decimal(power_of_ten: i64) -> Self {
        Self {
            power_of_two: 0,
            power_of_ten,
        }
    }

    /// Multiplies `mantissa` by this scale, rounding up. Returns `None` on overflow.
    fn apply(&self, mantissa: u128) -> Option<u128> {
        let shifted = mantissa.checked_mul(1 << self.power_of_two)?;
        let exponent = u32::try_from(self.power_of_ten.abs()).ok()?;
        let factor = 10u128.checked_pow(exponent)?;

        if self.power_of_ten < 0 {
            Some(shifted.div_ceil(factor))
        } else {
            shifted.checked_mul(factor)
        }
    }
}

/// Returns the error for a size whose unit is unknown, suggesting `number` with a valid unit.
fn unknown_unit_message(text: &str, number: &str) -> String {
    let candidates: Vec<_> = DECIMAL_UNITS[FRACTIONAL_UNITS..]
        .iter()
        .chain(&BINARY_UNITS)
        .map(|unit| format!("{number}{unit}"))
        .collect();
    suggest::unknown("size", text, candidates.iter().map(String::as_str))
}

/// Returns the value of the Kubernetes quantity at a JSON pointer.
pub fn quantity_at(object: &Value, pointer: &str) -> Option<u128> {
    let size: Size = object.pointer(pointer)?.as_str()?.parse().ok()?;
    Some(size.value)
}

/// Formats `value` as a quantity, in the largest binary unit that divides it exactly.
pub fn format_size(value: u128) -> String {
    for (index, unit) in BINARY_UNITS.iter().enumerate().rev() {
        let bits = 10 * (index + 1);
        if value > 0 && value.is_multiple_of(1 << bits) {
            return format!("{}{unit}", value >> bits);
        }
    }
    value.to_string()
}

#[cfg(test)]
mod tests {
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
    fn an_invalid_size_is_explained(#[case] text: &str, #[case] explanation: &str) {
        let error = text.parse::<Size>().unwrap_err();
        assert!(error.contains(explanation), "{error}");
    }
}
