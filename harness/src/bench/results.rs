//! The results of a benchmark run, and their rendering as a table and as JSON. No I/O.

use serde::Serialize;

use super::statistics::{interval_of_median, median};

/// The error of a benchmark that cannot run on this backend or StorageClass. It holds the reason,
/// and does not fail the run.
#[derive(Debug)]
pub struct Skip(pub String);

impl std::error::Error for Skip {}

impl std::fmt::Display for Skip {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The results of a whole run.
#[derive(Serialize)]
pub struct Results {
    class: String,
    provisioner: String,
    node: String,
    pub benchmarks: Vec<Outcome>,
}

/// The result of one benchmark.
#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub status: Status,
    /// Why the benchmark failed or was skipped.
    pub reason: Option<String>,
    pub figures: Vec<Figure>,
}

/// How a benchmark ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Measured,
    Skipped,
    Failed,
}

/// One measured quantity, and optionally a baseline to compare it with.
#[derive(Serialize)]
pub struct Figure {
    unit: &'static str,
    #[serde(flatten)]
    measured: Series,
    baseline: Option<Series>,
    /// The measured median divided by the baseline's. For paired samples, the median of the ratios.
    ratio: Option<f64>,
    /// For paired samples, the 95% confidence interval of `ratio`.
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<[f64; 2]>,
}

/// A named list of samples.
#[derive(Serialize)]
struct Series {
    name: String,
    median: Option<f64>,
    samples: Vec<f64>,
}

impl Series {
    fn new(name: &str, samples: Vec<f64>) -> Self {
        Self {
            name: name.into(),
            median: median(&samples),
            samples,
        }
    }

    /// Formats the median with its unit. Only a fractional value below 100 gets a decimal place.
    fn format_median(&self, unit: &str) -> String {
        match self.median {
            None => String::new(),
            Some(value) if value < 100.0 && value.fract().abs() > 0.0 => {
                format!("{value:.1} {unit}")
            }
            Some(value) => format!("{value:.0} {unit}"),
        }
    }
}

impl Figure {
    /// Returns a figure with no baseline.
    pub fn new(name: &str, unit: &'static str, samples: Vec<f64>) -> Self {
        Self {
            unit,
            measured: Series::new(name, samples),
            baseline: None,
            ratio: None,
            interval: None,
        }
    }

    /// Adds a baseline. The figure gets no ratio if either series is empty, or if the baseline's
    /// median is zero.
    pub fn with_baseline(self, name: &str, samples: Vec<f64>) -> Self {
        let baseline = Series::new(name, samples);
        let ratio = match (self.measured.median, baseline.median) {
            (Some(measured), Some(baseline)) => Some(measured / baseline),
            _ => None,
        };
        Self {
            baseline: Some(baseline),
            ratio: ratio.filter(|ratio| ratio.is_finite()),
            ..self
        }
    }

    /// Adds a baseline of which each sample was taken right beside one of the figure's own.
    pub fn with_paired_baseline(self, name: &str, samples: Vec<f64>) -> Self {
        let pairs = self.measured.samples.iter().zip(&samples);
        let ratios: Vec<_> = pairs.map(|(own, baseline)| own / baseline).collect();
        Self {
            ratio: median(&ratios),
            interval: interval_of_median(&ratios),
            ..self.with_baseline(name, samples)
        }
    }

    /// Appends `suffix` to the figure's name.
    pub fn append_to_name(&mut self, suffix: &str) {
        self.measured.name += suffix;
    }

    /// Returns the figure's cells in the table, in the order of [`COLUMNS`].
    fn row(&self, benchmark: &str) -> Row {
        let median = self.measured.format_median(self.unit);
        let ratio = match (self.ratio, self.interval) {
            (Some(ratio), Some([low, high])) => format!("{ratio:.3}x ({low:.3} to {high:.3})"),
            (Some(ratio), None) => format!("{ratio:.2}x"),
            (None, _) => String::new(),
        };
        let baseline = match &self.baseline {
            Some(series) => format!("{}: {}", series.name, series.format_median(self.unit)),
            None => String::new(),
        };
        let name = self.measured.name.clone();
        [benchmark.into(), name, median, ratio, baseline]
    }
}

const COLUMNS: [&str; 5] = ["BENCHMARK", "FIGURE", "MEDIAN", "RATIO", "AGAINST"];
type Row = [String; COLUMNS.len()];

/// Pads the cells so that the columns line up, with numbers aligned to the right.
fn align_rows(rows: &[Row]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let benchmark_width = width(0);
    let figure_width = width(1);
    let median_width = width(2);
    let ratio_width = width(3);

    let mut lines = Vec::new();
    for [benchmark, figure, median, ratio, baseline] in rows {
        lines.push(format!(
            "{benchmark:benchmark_width$}  {figure:figure_width$}  \
             {median:>median_width$}  {ratio:>ratio_width$}  {baseline}"
        ));
    }
    lines
}

impl Results {
    /// Returns the results of a run in which no benchmark has ended yet.
    pub fn new(class: &str, provisioner: &str, node: &str) -> Self {
        Self {
            class: class.into(),
            provisioner: provisioner.into(),
            node: node.into(),
            benchmarks: Vec::new(),
        }
    }

    /// Returns true if any benchmark failed. A skip is not a failure.
    pub fn has_failure(&self) -> bool {
        self.benchmarks
            .iter()
            .any(|outcome| outcome.status == Status::Failed)
    }

    /// Renders the results as JSON, with every sample.
    pub fn json(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    /// Renders the medians as a table, followed by the reason for each skip and failure.
    pub fn table(&self) -> String {
        let mut rows = vec![COLUMNS.map(String::from)];
        let mut notes = Vec::new();
        for outcome in &self.benchmarks {
            for figure in &outcome.figures {
                rows.push(figure.row(&outcome.name));
            }
            if let Some(reason) = &outcome.reason {
                let label = match outcome.status {
                    Status::Skipped => "SKIP",
                    Status::Measured | Status::Failed => "FAIL",
                };
                notes.push(format!("{label} {}: {reason}", outcome.name));
            }
        }

        let title = format!(
            "Class {} of {}, on {}",
            self.class, self.provisioner, self.node
        );
        let lines = [vec![title], align_rows(&rows), notes].concat();
        lines
            .iter()
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn example_results() -> Results {
        let bind = Figure::new("bind 1", "ms", vec![150.0, 900.0, 100.0])
            .with_baseline("the floor", vec![37.5]);

        let mut results = Results::new("local", "croft.local", "node1");
        results.benchmarks = vec![
            Outcome {
                name: "single".into(),
                status: Status::Failed,
                reason: Some("no answer".into()),
                figures: vec![bind],
            },
            Outcome {
                name: "memory".into(),
                status: Status::Measured,
                reason: None,
                figures: vec![Figure::new("resident", "MiB", vec![9.5])],
            },
            Outcome {
                name: "clone".into(),
                status: Status::Skipped,
                reason: Some("refused".into()),
                figures: Vec::new(),
            },
        ];
        results
    }

    #[test]
    fn paired_samples_show_a_small_difference_through_a_large_drift() {
        let drifting: Vec<_> = (1..=6).map(|step| f64::from(step) * 100.0).collect();
        let slower = drifting.iter().map(|rate| rate * 0.97).collect();
        let figure = Figure::new("a", "IOPS", slower).with_paired_baseline("b", drifting);
        assert_eq!(figure.row("disk")[3], "0.970x (0.970 to 0.970)");
    }

    #[test]
    fn an_empty_or_zero_baseline_gives_no_ratio() {
        for baseline in [vec![], vec![0.0]] {
            let figure = Figure::new("a", "ms", vec![1.0]).with_baseline("b", baseline);
            assert_eq!(figure.ratio, None);
        }
    }

    #[test]
    fn the_table_keeps_the_figures_of_a_failed_benchmark() {
        let expected = "Class local of croft.local, on node1\n\
                        BENCHMARK  FIGURE     MEDIAN  RATIO  AGAINST\n\
                        single     bind 1     150 ms  4.00x  the floor: 37.5 ms\n\
                        memory     resident  9.5 MiB\n\
                        FAIL single: no answer\n\
                        SKIP clone: refused\n";
        assert_eq!(example_results().table(), expected);
    }

    #[test]
    fn only_a_failure_counts_against_the_run() {
        let mut results = example_results();
        assert!(results.has_failure());

        results.benchmarks.remove(0);
        assert!(!results.has_failure());
    }

    #[test]
    fn the_json_has_every_sample() {
        let written: Value = serde_json::from_str(&example_results().json().unwrap()).unwrap();
        let expected = json!({
            "name": "single",
            "status": "failed",
            "reason": "no answer",
            "figures": [{
                "name": "bind 1",
                "unit": "ms",
                "median": 150.0,
                "samples": [150.0, 900.0, 100.0],
                "ratio": 4.0,
                "baseline": { "name": "the floor", "median": 37.5, "samples": [37.5] },
            }],
        });
        assert_eq!(written["benchmarks"][0], expected);
    }
}
