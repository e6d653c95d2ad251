//! Timing, statistics and result output.

use std::time::Instant;

/// A named value in the same unit as the result that is compared with it.
#[derive(Clone, Copy)]
pub struct Baseline {
    name: &'static str,
    value: f64,
}

impl Baseline {
    pub fn new(name: &'static str, value: f64) -> Baseline {
        Baseline { name, value }
    }
}

pub fn measure_seconds<T>(operation: impl FnOnce() -> T) -> f64 {
    let started_at = Instant::now();
    operation();
    started_at.elapsed().as_secs_f64()
}

/// Uses the nearest-rank method.
pub fn compute_percentile(percent: usize, samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn measure_median(run_count: usize, mut take_sample: impl FnMut() -> f64) -> f64 {
    let samples: Vec<_> = (0..run_count).map(|_| take_sample()).collect();
    compute_percentile(50, &samples)
}

/// Prints a result, and its ratio to `baseline` if there is one.
pub fn print_result(label: &str, value: f64, unit: &str, baseline: Option<Baseline>) {
    let comparison = baseline.map_or_default(|baseline| {
        format!("{}× {} ({})", format_number(value / baseline.value), baseline.name, format_number(baseline.value))
    });
    println!("{label:<62}{:>9} {unit:<8} {comparison}", format_number(value));
}

fn format_number(value: f64) -> String {
    let precision = if value < 100.0 { 2 } else { 0 };
    format!("{value:.precision$}")
}
