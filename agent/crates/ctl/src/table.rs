//! Formats tables, usage bars, sizes and durations. No I/O.

use croft_model::{quantity::Bytes, text::shorten};

/// The number of characters between the brackets of a usage bar.
const BAR_WIDTH: u128 = 10;
const COLUMN_GAP: &str = "   ";
/// The most characters in a cell, which can hold a tenant's text.
pub const MAX_CELL_CHARS: usize = 1024;

/// Aligns the first `columns` columns as kubectl does. An empty cell shows as a dash.
pub fn render(rows: &[Vec<String>], columns: usize) -> String {
    let shorten_row = |row: &Vec<String>| {
        row.iter()
            .map(|cell| shorten(cell, MAX_CELL_CHARS))
            .collect()
    };
    let rows: Vec<Vec<_>> = rows.iter().map(shorten_row).collect();

    let widths: Vec<_> = (0..columns)
        .map(|column| column_width(&rows, column))
        .collect();
    let lines: Vec<_> = rows.iter().map(|row| render_row(row, &widths)).collect();
    lines.join("\n")
}

fn column_width(rows: &[Vec<String>], column: usize) -> usize {
    let widths = rows.iter().map(|row| row[column].chars().count());
    widths.max().unwrap_or(0)
}

fn render_row(row: &[String], widths: &[usize]) -> String {
    let mut cells = Vec::new();
    for (cell, width) in row.iter().zip(widths) {
        let text = if cell.is_empty() { "-" } else { cell };
        cells.push(format!("{text:width$}"));
    }
    cells.join(COLUMN_GAP).trim_end().to_owned()
}

/// Draws a bar with a percentage. It rounds down, so only what is entirely full reads 100%.
pub fn usage_bar(used: u64, total: u64) -> String {
    let percent = u128::from(used) * 100 / u128::from(total.max(1));
    let is_filled = |position| position * 100 / BAR_WIDTH <= percent;
    let bar: String = (1..=BAR_WIDTH)
        .map(|position| if is_filled(position) { '#' } else { '.' })
        .collect();
    format!("[{bar}] {percent:>3}%")
}

/// Formats a size in its largest binary unit, rounded down to one decimal.
pub fn format_size(Bytes(bytes): Bytes) -> String {
    const UNITS: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

    let exponent = bytes.checked_ilog(1024).unwrap_or(0);
    let unit = UNITS[exponent as usize];
    let tenths = u128::from(bytes) * 10 / 1024_u128.pow(exponent);
    let whole = tenths / 10;
    match tenths % 10 {
        0 => format!("{whole}{unit}"),
        decimal => format!("{whole}.{decimal}{unit}"),
    }
}

/// Formats a duration, rounded down, in the largest unit of which it has at least two.
pub fn format_duration(seconds: u64) -> String {
    for (length, unit) in [(86400, 'd'), (3600, 'h'), (60, 'm')] {
        if seconds >= 2 * length {
            return format!("{}{unit}", seconds / length);
        }
    }
    format!("{seconds}s")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(0, "0")]
    #[case(1023, "1023")]
    #[case(1024, "1Ki")]
    #[case(1536, "1.5Ki")]
    #[case((8 << 20) - 1, "7.9Mi")]
    #[case(20 << 30, "20Gi")]
    #[case(u64::MAX, "15.9Ei")]
    fn sizes_are_never_overstated(#[case] bytes: u64, #[case] expected: &str) {
        assert_eq!(format_size(Bytes(bytes)), expected);
    }

    #[rstest]
    #[case(0, 0, "[..........]   0%")]
    #[case(999, 1000, "[#########.]  99%")]
    #[case(3, 2, "[##########] 150%")]
    fn usage_bars_round_down(#[case] used: u64, #[case] total: u64, #[case] expected: &str) {
        assert_eq!(usage_bar(used, total), expected);
    }

    #[rstest]
    #[case(0, "0s")]
    #[case(119, "119s")]
    #[case(3599, "59m")]
    #[case(3600, "60m")]
    #[case(7199, "119m")]
    #[case(7200, "2h")]
    #[case(172_799, "47h")]
    #[case(172_800, "2d")]
    fn durations_round_down(#[case] seconds: u64, #[case] expected: &str) {
        assert_eq!(format_duration(seconds), expected);
    }

    #[test]
    fn columns_line_up() {
        let rows = [["A", "BB", "C"], ["long", "", "x"]];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        assert_eq!(render(&rows, 2), "A      BB\nlong   -");
    }

    #[test]
    fn a_cell_is_one_bounded_line() {
        let rows = [vec!["a\n".repeat(70_000), "b".into()]];
        let table = render(&rows, 2);
        assert_eq!(table.lines().count(), 1);
        assert_eq!(table.len(), MAX_CELL_CHARS + COLUMN_GAP.len() + 1);
    }
}
