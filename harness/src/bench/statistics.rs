//! Medians, and how far one can be trusted. No I/O.

/// Returns the median of any samples.
pub fn median(samples: &[f64]) -> Option<f64> {
    let sorted = sorted(samples);
    let upper_middle = *sorted.get(sorted.len() / 2)?;
    let lower_middle = sorted[(sorted.len() - 1) / 2];
    Some(f64::midpoint(lower_middle, upper_middle))
}

/// Returns an interval that holds the true median with a probability of at least 95%, for
/// independent samples of any distribution. Fewer than six samples give none.
///
/// The number of samples below the true median is binomial, like that of heads in coin tosses. So
/// the interval leaves out, at each end, as many as can be below it with a probability under 2.5%.
pub fn interval_of_median(samples: &[f64]) -> Option<[f64; 2]> {
    let sorted = sorted(samples);
    let count = u32::try_from(sorted.len()).ok()?;

    // The probability of each number of heads, as a logarithm, which cannot underflow.
    let mut log_probability = f64::from(count) * 0.5_f64.ln();
    let mut tail = 0.0;
    let mut interval = None;
    for (heads, (low, high)) in (0..count).zip(sorted.iter().zip(sorted.iter().rev())) {
        tail += log_probability.exp();
        if tail > 0.025 {
            break;
        }
        interval = Some([*low, *high]);
        log_probability += (f64::from(count - heads) / f64::from(heads + 1)).ln();
    }
    interval
}

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(&[], None)]
    #[case(&[7.0], Some(7.0))]
    #[case(&[900.0, 1.0, 2.0], Some(2.0))]
    #[case(&[4.0, 1.0, 900.0, 2.0], Some(3.0))]
    fn the_median_ignores_order_and_outliers(
        #[case] samples: &[f64],
        #[case] expected: Option<f64>,
    ) {
        assert_eq!(median(samples), expected);
    }

    /// The samples are their own ranks. The expected ranks are those of the sign test's tables.
    #[rstest]
    #[case(5, None)]
    #[case(6, Some([1.0, 6.0]))]
    #[case(20, Some([6.0, 15.0]))]
    #[case(100, Some([40.0, 61.0]))]
    fn the_interval_is_that_of_the_sign_test(#[case] count: u32, #[case] ranks: Option<[f64; 2]>) {
        let samples: Vec<_> = (1..=count).rev().map(f64::from).collect();
        assert_eq!(interval_of_median(&samples), ranks);
    }
}
