//! Scales an amount from a sample to its period, with a ratio estimator over the sample's runs.

use std::ops::{Add, Sub};

use crate::domain::Usd;

/// The standard errors within which 95% of estimates fall.
const CONFIDENCE_FACTOR: f64 = 2.0;

/// An amount for each run of a sample. Without a sample there is one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunAmounts(pub Vec<Usd>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub amount: Usd,
    /// Half the width of the 95% confidence interval. 0 without a sample.
    pub error: Usd,
}

impl RunAmounts {
    pub fn new(run_count: usize) -> RunAmounts {
        RunAmounts(vec![Usd::ZERO; run_count])
    }

    pub fn sum_runs(&self) -> Usd {
        self.0.iter().copied().sum()
    }

    /// Assumes that the amount is proportional to `base`, whose sum over the whole period is `period_base`.
    /// `None` if the sample has none of `base`.
    pub fn estimate_period(&self, base: &RunAmounts, period_base: Usd) -> Option<Estimate> {
        let sample_base = base.sum_runs().to_f64();
        if sample_base <= 0.0 {
            return None;
        }
        let ratio = self.sum_runs().to_f64() / sample_base;
        let residuals = self.0.iter().zip(&base.0).map(|(amount, base)| amount.to_f64() - ratio * base.to_f64());
        let run_count = self.0.len() as f64;
        let variance =
            residuals.map(|residual| residual * residual).sum::<f64>() * run_count / (run_count - 1.0).max(1.0);
        let ratio_error = CONFIDENCE_FACTOR * variance.sqrt() / sample_base;
        Some(Estimate { amount: period_base.scale_by(ratio), error: period_base.scale_by(ratio_error) })
    }
}

impl Add for &RunAmounts {
    type Output = RunAmounts;

    fn add(self, other: &RunAmounts) -> RunAmounts {
        RunAmounts(self.0.iter().zip(&other.0).map(|(own, other)| *own + *other).collect())
    }
}

impl Sub for &RunAmounts {
    type Output = RunAmounts;

    fn sub(self, other: &RunAmounts) -> RunAmounts {
        RunAmounts(self.0.iter().zip(&other.0).map(|(own, other)| *own - *other).collect())
    }
}
