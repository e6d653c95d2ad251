use std::fmt;

use derive_more::{Add, AddAssign, Neg, Sub, SubAssign, Sum};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, Serializer};

const DECIMAL_PLACES: u32 = 18;

/// An exact amount in attodollars (10⁻¹⁸), which is precise enough for a discount on the lowest list price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Add, AddAssign, Sub, SubAssign, Neg, Sum, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String, description = "US dollars as an unrounded decimal", example = "1.1275")]
pub struct Usd(pub i128);

impl Usd {
    pub const ZERO: Usd = Usd(0);
    pub const NANODOLLAR: Usd = Usd(1_000_000_000);
    pub const DOLLAR: Usd = Usd(10i128.pow(DECIMAL_PLACES));

    /// `None` when `dollars` has more than 18 decimal places or overflows.
    pub fn from_decimal(dollars: Decimal) -> Option<Usd> {
        let dollars = dollars.normalize();
        let shift = DECIMAL_PLACES.checked_sub(dollars.scale())?;
        dollars.mantissa().checked_mul(10i128.pow(shift)).map(Usd)
    }

    pub fn multiply_by(self, quantity: impl Into<i128>) -> Usd {
        Usd(self.0 * quantity.into())
    }

    /// For estimates only: the result is rounded to a nanodollar.
    pub fn scale_by(self, factor: f64) -> Usd {
        let nanodollars = self.0 as f64 * factor / Usd::NANODOLLAR.0 as f64;
        Usd::NANODOLLAR.multiply_by(nanodollars.round() as i128)
    }

    /// Reads the decimal string that JSON has.
    pub fn deserialize_text<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Usd, D::Error> {
        let dollars = <Decimal as Deserialize>::deserialize(deserializer)?;
        Usd::from_decimal(dollars).ok_or_else(|| serde::de::Error::custom("too many decimal places"))
    }

    /// For charts, ratios and spreadsheets. The result must not be summed.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Usd::DOLLAR.0 as f64
    }

    pub fn abs(self) -> Usd {
        Usd(self.0.abs())
    }

    pub fn clamp_to_zero(self) -> Usd {
        self.max(Usd::ZERO)
    }
}

/// `part` as a fraction of `whole`. `None` when `whole` is zero.
pub fn compute_ratio(part: impl Into<i128>, whole: impl Into<i128>) -> Option<f64> {
    let whole = whole.into();
    (whole != 0).then(|| part.into() as f64 / whole as f64)
}

/// The unrounded decimal, without trailing zeros.
impl fmt::Display for Usd {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let magnitude = self.0.unsigned_abs();
        let dollar = Usd::DOLLAR.0.unsigned_abs();
        write!(formatter, "{sign}{}", magnitude / dollar)?;
        match magnitude % dollar {
            0 => Ok(()),
            fraction => write!(formatter, ".{}", format!("{fraction:018}").trim_end_matches('0')),
        }
    }
}

/// A decimal string in JSON, and an integer in binary formats.
impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i128(self.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_text_round_trips() {
        for text in ["0", "3", "-0.5", "0.00000006875", "1000000000.000000000000000001"] {
            assert_eq!(Usd::from_decimal(text.parse().unwrap()).unwrap().to_string(), text);
        }
    }

    #[test]
    fn rejects_more_than_18_decimal_places() {
        assert_eq!(Usd::from_decimal("0.0000000000000000001".parse().unwrap()), None);
    }
}
