//! Sizes in bytes, and their exact conversion from and to Kubernetes quantities.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// The binary suffixes. The first stands for 1024, and each is 1024 times the one before.
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The decimal suffixes, each with its power of ten.
const DECIMAL: [(&str, i64); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// A size in bytes. It parses from and prints as a Kubernetes quantity, and is stored as a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

/// Why a text is not a size. Each variant holds the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text is not a Kubernetes quantity.
    #[error("{0:?} is not a quantity such as 512Mi or 10G")]
    Malformed(String),
    /// The quantity is below zero.
    #[error("{0} is negative")]
    Negative(String),
    /// The quantity is above [`Bytes::MAX`].
    #[error("{0} is too large: a size must be below 8Ei")]
    TooLarge(String),
}

impl Bytes {
    /// The largest size. CSI and Kubernetes count in signed 64 bits, and the margin below that lets
    /// any size be rounded up to a block.
    pub const MAX: Self = Self((1 << 63) - (1 << 20));

    /// Rounds up to a multiple of `unit` bytes.
    pub fn round_up(self, unit: u64) -> Self {
        Self(self.0.div_ceil(unit).saturating_mul(unit))
    }
}

impl FromStr for Bytes {
    type Err = Error;

    /// Parses a Kubernetes quantity, and rounds a fraction of a byte up. The arithmetic is on
    /// decimal digits, so that nothing is ever approximated.
    fn from_str(text: &str) -> Result<Self, Error> {
        let too_large = || Error::TooLarge(text.into());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number = Decimal::parse(unsigned).ok_or_else(|| Error::Malformed(text.into()))?;

        let mut bytes = 0_u128;
        let mut has_fraction = false;
        for (power, digit) in (number.exponent..).zip(number.digits) {
            if digit == 0 {
                continue;
            }
            // The sign is checked only at a digit other than zero, because `-0` is valid.
            if text.starts_with('-') {
                return Err(Error::Negative(text.into()));
            }
            if power < 0 {
                has_fraction = true;
                continue;
            }
            // 10^19 is above the largest size.
            let Ok(power @ ..19) = u32::try_from(power) else {
                return Err(too_large());
            };
            bytes += u128::from(digit) * 10_u128.pow(power);
        }

        match u64::try_from(bytes + u128::from(has_fraction)) {
            Ok(bytes) if bytes <= Self::MAX.0 => Ok(Self(bytes)),
            _ => Err(too_large()),
        }
    }
}

impl fmt::Display for Bytes {
    /// Writes an exact quantity, with the largest binary suffix that divides it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut value = self.0;
        let mut suffix = "";
        for larger in BINARY {
            if value == 0 || !value.is_multiple_of(1024) {
                break;
            }
            value /= 1024;
            suffix = larger;
        }
        write!(f, "{value}{suffix}")
    }
}

/// A decimal number of any length: its digits, times ten to the power of `exponent`.
struct Decimal {
    /// The least significant digit comes first.
    digits: Vec<u64>,
    exponent: i64,
}

impl Decimal {
    /// Parses a quantity that has no sign, and applies its suffix.
    fn parse(text: &str) -> Option<Self> {
        let is_suffix = |c: char| !c.is_ascii_digit() && c != '.';
        let (number, suffix) = text.split_at(text.find(is_suffix).unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return None;
        }

        let characters = whole.bytes().chain(fraction.bytes());
        let mut decimal = Self {
            digits: characters.rev().map(|c| u64::from(c - b'0')).collect(),
            exponent: -i64::try_from(fraction.len()).ok()?,
        };
        if let Some(index) = BINARY.iter().position(|binary| *binary == suffix) {
            for _ in 0..=index {
                decimal.multiply_by_1024();
            }
        } else {
            decimal.exponent += power_of_ten(suffix)?;
        }
        Some(decimal)
    }

    fn multiply_by_1024(&mut self) {
        // The product has at most four more digits.
        self.digits.extend([0; 4]);
        let mut carry = 0;
        for digit in &mut self.digits {
            let product = *digit * 1024 + carry;
            *digit = product % 10;
            carry = product / 10;
        }
    }
}

/// Returns the power of ten that a suffix such as `M` or `e6` stands for.
fn power_of_ten(suffix: &str) -> Option<i64> {
    if let Some((_, power)) = DECIMAL.iter().find(|(decimal, _)| *decimal == suffix) {
        return Some(*power);
    }
    let power: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some(power.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("0", 0)]
    #[case("-0", 0)]
    #[case("+7", 7)]
    #[case("1.5Gi", 3 << 29)]
    #[case(".5Ki", 512)]
    #[case("5.", 5)]
    #[case("0.1Ki", 103)]
    #[case("1k", 1000)]
    #[case("1E", 1_000_000_000_000_000_000)]
    #[case("1E3", 1000)]
    #[case("12e+2", 1200)]
    #[case("15e-1", 2)]
    #[case("1n", 1)]
    #[case("1288490188800m", 1_288_490_189)]
    #[case("9007199254740993", 9_007_199_254_740_993)]
    #[case("1.000000000000000000000000000000000000000001", 2)]
    #[case("1e-2000000000", 1)]
    #[case("0e2000000000", 0)]
    #[case("7Ei", 7 << 60)]
    fn parses_exactly_and_rounds_up(#[case] text: &str, #[case] bytes: u64) {
        assert_eq!(text.parse(), Ok(Bytes(bytes)));
    }

    #[rstest]
    #[case::malformed(
        &["", "Gi", ".", "1K", "1gi", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1GiB"],
        Error::Malformed
    )]
    #[case::negative(&["-1", "-1m"], Error::Negative)]
    #[case::too_large(
        &["8Ei", "9223372036854775807", "10E", "1e19", "1e2000000000"],
        Error::TooLarge
    )]
    fn refuses(#[case] texts: &[&str], #[case] error: fn(String) -> Error) {
        for text in texts {
            assert_eq!(text.parse::<Bytes>(), Err(error((*text).into())));
        }
    }

    #[rstest]
    #[case(0, "0")]
    #[case(1000, "1000")]
    #[case(3 << 29, "1536Mi")]
    #[case(1 << 60, "1Ei")]
    fn prints_as_kubernetes_does(#[case] bytes: u64, #[case] text: &str) {
        assert_eq!(Bytes(bytes).to_string(), text);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn printing_loses_nothing(value in 0..1_u64 << 22, shift in 0..41) {
            let bytes = Bytes(value << shift);
            prop_assert_eq!(bytes.to_string().parse(), Ok(bytes));
        }

        #[test]
        fn agrees_with_integer_arithmetic(
            thousandths in 0..8_000_000_u128,
            power in 0..5_u32,
            binary: bool,
        ) {
            let index = power as usize;
            let suffix = if binary { BINARY[index] } else { DECIMAL[index + 4].0 };
            let base: u128 = if binary { 1024 } else { 1000 };
            let text = format!("{}.{:03}{suffix}", thousandths / 1000, thousandths % 1000);

            let parsed: Bytes = text.parse().unwrap();
            let expected = (thousandths * base.pow(power + 1)).div_ceil(1000);
            prop_assert_eq!(u128::from(parsed.0), expected);
        }

        #[test]
        fn whatever_parses_can_be_rounded_for_csi(
            text in "[-+]?[0-9.]{0,24}[eEKMGPimé]{0,2}-?[0-9]{0,2}",
        ) {
            if let Ok(bytes) = text.parse::<Bytes>() {
                prop_assert!(i64::try_from(bytes.round_up(65536).0).is_ok());
            }
        }
    }
}
