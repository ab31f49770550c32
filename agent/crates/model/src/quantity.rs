//! Sizes in bytes, and their exact conversion from and to Kubernetes quantities.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a quantity such as 512Mi or 10G")]
    Malformed(String),
    #[error("{0} is negative")]
    Negative(String),
    #[error("{0} is too large: a size must be below 8Ei")]
    TooLarge(String),
}

impl Bytes {
    /// CSI and Kubernetes count in signed 64 bits. The margin lets any size be rounded up to a block.
    pub const MAX: Self = Self((1 << 63) - (1 << 20));

    pub fn round_up(self, unit: u64) -> Self {
        Self(self.0.div_ceil(unit).saturating_mul(unit))
    }
}

impl FromStr for Bytes {
    type Err = Error;

    /// Rounds a fraction of a byte up. Works on decimal digits, so that nothing is ever approximated.
    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || Error::Malformed(text.into());
        let too_large = || Error::TooLarge(text.into());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let (kibis, exponent) = scale(suffix).ok_or_else(malformed)?;
        let exponent = exponent - i64::try_from(fraction.len()).map_err(|_| malformed())?;

        // Least significant first.
        let mut digits: Vec<u64> = whole
            .bytes()
            .chain(fraction.bytes())
            .rev()
            .map(|b| u64::from(b - b'0'))
            .collect();
        for _ in 0..kibis {
            digits.extend([0; 4]);
            let mut carry = 0;
            for digit in &mut digits {
                let product = *digit * 1024 + carry;
                (*digit, carry) = (product % 10, product / 10);
            }
        }

        let (mut bytes, mut remainder) = (0_u128, false);
        for (power, digit) in (exponent..).zip(digits).filter(|(_, digit)| *digit != 0) {
            match u32::try_from(power) {
                _ if text.starts_with('-') => return Err(Error::Negative(text.into())),
                _ if power < 0 => remainder = true,
                Ok(power @ ..19) => bytes += u128::from(digit) * 10_u128.pow(power),
                _ => return Err(too_large()),
            }
        }
        let bytes = u64::try_from(bytes + u128::from(remainder)).ok().map(Self);
        bytes
            .filter(|bytes| *bytes <= Self::MAX)
            .ok_or_else(too_large)
    }
}

/// The powers of 1024 and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i64)> {
    if let Some(index) = BINARY.iter().position(|binary| *binary == suffix) {
        return Some((index + 1, 0));
    }
    if let Some((_, exponent)) = DECIMAL.iter().find(|(decimal, _)| *decimal == suffix) {
        return Some((0, *exponent));
    }
    Some((
        0,
        suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
    ))
}

impl fmt::Display for Bytes {
    /// An exact quantity, with the largest binary suffix that divides it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut value, mut suffix) = (self.0, "");
        for larger in BINARY {
            if value == 0 || !value.is_multiple_of(1024) {
                break;
            }
            (value, suffix) = (value / 1024, larger);
        }
        write!(f, "{value}{suffix}")
    }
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
    #[case::malformed(&["", "Gi", ".", "1K", "1gi", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1GiB"], Error::Malformed)]
    #[case::negative(&["-1", "-1m"], Error::Negative)]
    #[case::too_large(&["8Ei", "9223372036854775807", "10E", "1e19", "1e2000000000"], Error::TooLarge)]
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
        fn agrees_with_integer_arithmetic(thousandths in 0..8_000_000_u128, power in 0..5_u32, binary: bool) {
            let index = power as usize;
            let (suffix, base) = if binary { (BINARY[index], 1024_u128) } else { (DECIMAL[index + 4].0, 1000) };
            let parsed: Bytes = format!("{}.{:03}{suffix}", thousandths / 1000, thousandths % 1000).parse().unwrap();
            prop_assert_eq!(u128::from(parsed.0), (thousandths * base.pow(power + 1)).div_ceil(1000));
        }

        #[test]
        fn whatever_parses_can_be_rounded_for_csi(text in "[-+]?[0-9.]{0,24}[eEKMGPimé]{0,2}-?[0-9]{0,2}") {
            prop_assert!(text.parse().map_or(true, |bytes: Bytes| i64::try_from(bytes.round_up(65536).0).is_ok()));
        }
    }
}
