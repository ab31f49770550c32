//! Tables, usage bars and rounded figures. No I/O.

use croft_model::quantity::Bytes;

const BAR: u128 = 10;

/// Lines up the first `columns` columns as kubectl does. An empty cell shows as a dash.
pub fn render(rows: &[Vec<String>], columns: usize) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..columns).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(cell, width): (&String, &usize)| {
            format!("{:width$}", if cell.is_empty() { "-" } else { cell })
        };
        row.iter()
            .zip(&widths)
            .map(cell)
            .collect::<Vec<_>>()
            .join("   ")
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Only what is entirely full reads 100%.
pub fn bar(used: u64, total: u64) -> String {
    let percent = u128::from(used) * 100 / u128::from(total.max(1));
    let cells: String = (1..=BAR)
        .map(|cell| {
            if cell * 100 / BAR <= percent {
                '#'
            } else {
                '.'
            }
        })
        .collect();
    format!("[{cells}] {percent:>3}%")
}

/// Rounded down to one decimal.
pub fn size(Bytes(bytes): Bytes) -> String {
    let mut units = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip((10..).step_by(10));
    let Some((unit, shift)) = units.find(|(_, shift)| bytes >= 1024 && bytes >> shift < 1024)
    else {
        return bytes.to_string();
    };
    match (u128::from(bytes) * 10) >> shift {
        tenths if tenths % 10 == 0 => format!("{}{unit}", tenths / 10),
        tenths => format!("{}.{}{unit}", tenths / 10, tenths % 10),
    }
}

/// In its largest whole unit, rounded down.
pub fn span(seconds: u64) -> String {
    let unit = [(86400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length);
    unit.map_or(format!("{seconds}s"), |(length, unit)| {
        format!("{}{unit}", seconds / length)
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(1023, "1023")]
    #[case(1536, "1.5Ki")]
    #[case((8 << 20) - 1, "7.9Mi")]
    #[case(20 << 30, "20Gi")]
    #[case(u64::MAX, "15.9Ei")]
    fn sizes_are_never_overstated(#[case] bytes: u64, #[case] expected: &str) {
        assert_eq!(size(Bytes(bytes)), expected);
    }

    #[rstest]
    #[case(0, 0, "[..........]   0%")]
    #[case(999, 1000, "[#########.]  99%")]
    #[case(3, 2, "[##########] 150%")]
    fn bars(#[case] used: u64, #[case] total: u64, #[case] expected: &str) {
        assert_eq!(bar(used, total), expected);
    }

    #[test]
    fn columns_line_up() {
        let rows = [["A", "BB", "C"], ["long", "", "x"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(render(&rows, 2), "A      BB\nlong   -");
    }
}
