//! What a run found, as a table and as JSON. Pure.

use serde::Serialize;

/// The error of a benchmark that cannot run on this backend or class.
#[derive(Debug)]
pub struct Skip(pub String);

impl std::error::Error for Skip {}

impl std::fmt::Display for Skip {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Serialize)]
pub struct Results {
    class: String,
    provisioner: String,
    node: String,
    pub benchmarks: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub status: Status,
    pub reason: Option<String>,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Measured,
    Skipped,
    Failed,
}

#[derive(Serialize)]
pub struct Figure {
    unit: &'static str,
    #[serde(flatten)]
    measured: Series,
    baseline: Option<Series>,
    ratio: Option<f64>,
}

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

    fn spell(&self, unit: &str) -> String {
        let digits = |value: f64| {
            if value < 100.0 && value.fract().abs() > 0.0 {
                1
            } else {
                0
            }
        };
        self.median
            .map(|value| format!("{value:.*} {unit}", digits(value)))
            .unwrap_or_default()
    }
}

fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(f64::midpoint(
        sorted[sorted.len().checked_sub(1)? / 2],
        sorted[sorted.len() / 2],
    ))
}

impl Figure {
    pub fn new(name: &str, unit: &'static str, samples: Vec<f64>) -> Self {
        Self {
            unit,
            measured: Series::new(name, samples),
            baseline: None,
            ratio: None,
        }
    }

    pub fn against(self, name: &str, samples: Vec<f64>) -> Self {
        let baseline = Series::new(name, samples);
        let ratio = self
            .measured
            .median
            .zip(baseline.median)
            .map(|(measured, base)| measured / base);
        Self {
            baseline: Some(baseline),
            ratio: ratio.filter(|ratio| ratio.is_finite()),
            ..self
        }
    }

    pub fn remark(mut self, words: &str) -> Self {
        self.measured.name += words;
        self
    }

    fn row(&self, benchmark: &str) -> [String; 5] {
        [
            benchmark.into(),
            self.measured.name.clone(),
            self.measured.spell(self.unit),
            self.ratio
                .map(|ratio| format!("{ratio:.2}x"))
                .unwrap_or_default(),
            self.baseline
                .iter()
                .map(|base| format!("{}: {}", base.name, base.spell(self.unit)))
                .collect(),
        ]
    }
}

impl Results {
    pub fn new(class: &str, provisioner: &str, node: &str) -> Self {
        Self {
            class: class.into(),
            provisioner: provisioner.into(),
            node: node.into(),
            benchmarks: Vec::new(),
        }
    }

    pub fn has_failure(&self) -> bool {
        self.benchmarks
            .iter()
            .any(|outcome| outcome.status == Status::Failed)
    }

    pub fn json(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn table(&self) -> String {
        let mut rows =
            vec![["BENCHMARK", "FIGURE", "MEDIAN", "RATIO", "AGAINST"].map(String::from)];
        let mut notes = Vec::new();
        for Outcome {
            name,
            status,
            reason,
            figures,
        } in &self.benchmarks
        {
            rows.extend(figures.iter().map(|figure| figure.row(name)));
            let word = if *status == Status::Skipped {
                "SKIP"
            } else {
                "FAIL"
            };
            notes.extend(
                reason
                    .iter()
                    .map(|reason| format!("{word} {name}: {reason}")),
            );
        }
        let [first, second, third, fourth] =
            [0, 1, 2, 3].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        let lines = rows.iter().map(|[name, figure, median, ratio, against]| {
            format!(
                "{name:first$}  {figure:second$}  {median:>third$}  {ratio:>fourth$}  {against}"
            )
        });
        let title = format!(
            "Class {} of {}, on {}",
            self.class, self.provisioner, self.node
        );
        [title]
            .into_iter()
            .chain(lines)
            .chain(notes)
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn example() -> Results {
        let outcome = |name: &str, status, reason: Option<&str>, figures| Outcome {
            name: name.into(),
            status,
            reason: reason.map(String::from),
            figures,
        };
        let bind =
            Figure::new("bind 1", "ms", vec![150.0, 900.0, 100.0]).against("the floor", vec![37.5]);
        let benchmarks = vec![
            outcome("single", Status::Failed, Some("no answer"), vec![bind]),
            outcome(
                "memory",
                Status::Measured,
                None,
                vec![Figure::new("resident", "MiB", vec![9.5])],
            ),
            outcome("clone", Status::Skipped, Some("refused"), Vec::new()),
        ];
        Results {
            benchmarks,
            ..Results::new("local", "croft.local", "node1")
        }
    }

    #[rstest::rstest]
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

    #[test]
    fn a_baseline_of_nothing_gives_no_ratio() {
        for baseline in [vec![], vec![0.0]] {
            assert_eq!(
                Figure::new("a", "ms", vec![1.0])
                    .against("b", baseline)
                    .ratio,
                None
            );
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
        assert_eq!(example().table(), expected);
    }

    #[test]
    fn only_a_failure_counts_against_the_run() {
        let mut results = example();
        assert!(results.has_failure());
        results.benchmarks.remove(0);
        assert!(!results.has_failure());
    }

    #[test]
    fn the_json_has_every_sample() {
        let written: Value = serde_json::from_str(&example().json().unwrap()).unwrap();
        let figure = json!({
            "name": "bind 1", "unit": "ms", "median": 150.0, "samples": [150.0, 900.0, 100.0], "ratio": 4.0,
            "baseline": { "name": "the floor", "median": 37.5, "samples": [37.5] },
        });
        let expected = json!({ "name": "single", "status": "failed", "reason": "no answer", "figures": [figure] });
        assert_eq!(written["benchmarks"][0], expected);
    }
}
