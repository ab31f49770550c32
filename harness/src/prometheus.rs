//! Reads the Prometheus text format. Pure.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// The series of one metric.
pub fn series(exposition: &str, name: &str) -> Vec<Series> {
    exposition
        .lines()
        .filter_map(|line| parse(line.strip_prefix(name)?))
        .collect()
}

fn parse(after_name: &str) -> Option<Series> {
    let mut labels = BTreeMap::new();
    let mut rest = after_name;
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside;
        while !rest.starts_with('}') {
            let (key, quoted) = rest.split_once("=\"")?;
            let (mut value, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => value.push(
                        characters
                            .next()
                            .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                    ),
                    character => value.push(character),
                }
            }
            labels.insert(key.to_owned(), value);
            rest = characters.as_str().trim_start_matches(',');
        }
        rest = &rest[1..];
    }
    Some(Series {
        labels,
        value: rest.strip_prefix(' ')?.split(' ').next()?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_metric_is_read() {
        let text = "# HELP used x\nused 1\nused_total 2\nused{a=\"x\\\"} 9\",b=\"\"} 6.7108864e+07 1700000000\n";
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
        assert_eq!(series(text, "used"), expected);
    }
}
