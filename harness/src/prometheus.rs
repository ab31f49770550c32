//! Parses the Prometheus text exposition format. Does no I/O.

use std::collections::BTreeMap;

/// One sample of a metric: a set of labels and its value.
#[derive(Debug, PartialEq)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Returns every series of the metric `name`. Lines that cannot be parsed are left out.
pub fn series(exposition: &str, name: &str) -> Vec<Series> {
    exposition
        .lines()
        .filter_map(|line| parse_series(line, name))
        .collect()
}

/// Parses `name{key="value",...} value timestamp`, where the labels and timestamp are optional.
fn parse_series(line: &str, name: &str) -> Option<Series> {
    let mut rest = line.strip_prefix(name)?;

    let mut labels = BTreeMap::new();
    if let Some(after_brace) = rest.strip_prefix('{') {
        rest = after_brace;
        while !rest.starts_with('}') {
            let (key, after_quote) = rest.split_once("=\"")?;
            let (value, after_value) = parse_label_value(after_quote)?;
            labels.insert(key.to_owned(), value);
            rest = after_value.trim_start_matches(',');
        }
        rest = &rest[1..];
    }

    // Requiring the space rules out a metric whose name only starts with `name`.
    let mut fields = rest.strip_prefix(' ')?.split(' ');
    let value = fields.next()?.parse().ok()?;
    Some(Series { labels, value })
}

/// Unescapes a label's value, from just after its opening quote. Also returns the text that follows
/// the closing quote.
fn parse_label_value(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => value.push('\n'),
                escaped => value.push(escaped),
            },
            character => value.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_metric_is_read() {
        let exposition = "# HELP used x\n\
            used 1\n\
            used_total 2\n\
            used{a=\"x\\\"} 9\",b=\"\"} 6.7108864e+07 1700000000\n";
        let labels = BTreeMap::from([("a".into(), "x\"} 9".into()), ("b".into(), String::new())]);
        let expected = [
            Series {
                labels: BTreeMap::new(),
                value: 1.0,
            },
            Series {
                labels,
                value: 67_108_864.0,
            },
        ];

        assert_eq!(series(exposition, "used"), expected);
    }
}
