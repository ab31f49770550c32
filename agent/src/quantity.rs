//! Sizes in bytes, and their exact conversion from and to Kubernetes quantities.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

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
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let (kibis, exponent) = scale(suffix).ok_or_else(malformed)?;
        let exponent = exponent - i64::try_from(fraction.len()).map_err(|_| malformed())?;

        // Least significant first.
        let mut digits: Vec<u64> = whole.bytes().chain(fraction.bytes()).rev().map(|b| u64::from(b - b'0')).collect();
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
        bytes.filter(|bytes| *bytes <= Self::MAX).ok_or_else(too_large)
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
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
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
