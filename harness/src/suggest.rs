//! Words the error for a name that is not known, with a suggestion if a valid name is close to it.

/// A name that takes more edits than this to reach is no misspelling, however long it is.
const MAX_EDITS: usize = 3;
/// With no close name, the valid names are listed if there are at most this many.
const MAX_NAMES_LISTED: usize = 8;

/// Returns the name in `valid` that `word` is most likely a misspelling of, if any is close.
///
/// A name is close if it takes at most one edit for every three characters, whatever their case.
pub fn closest<'a>(word: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let word_length = word.chars().count();

    let mut closest = None;
    let mut fewest_edits = MAX_EDITS;
    for name in valid {
        let name_length = name.chars().count();
        // Comparing lengths first spares the quadratic comparison of a very long word.
        if word_length.abs_diff(name_length) > MAX_EDITS {
            continue;
        }
        let edits = strsim::damerau_levenshtein(&word, &name.to_lowercase());
        if edits <= fewest_edits && edits * 3 <= word_length.max(name_length) {
            closest = Some(name);
            fewest_edits = edits;
        }
    }
    closest
}

/// Returns a message that `word` is an unknown `noun`, where `valid` holds the known ones.
pub fn unknown<'a>(noun: &str, word: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    let message = format!("unknown {noun} `{word}`");

    if let Some(name) = closest(word, valid.iter().copied()) {
        return format!("{message}; did you mean `{name}`?");
    }
    match valid.len() {
        0 => format!("{message}; there is none here"),
        1..=MAX_NAMES_LISTED => format!("{message}; choose from `{}`", valid.join("`, `")),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::one_letter("sise", Some("size"))]
    #[case::swapped_letters("szie", Some("size"))]
    #[case::other_case("SIZE", Some("size"))]
    #[case::unrelated("colour", None)]
    #[case::single_letter("b", None)]
    #[case::long_name("croft_pool_helthy", Some("croft_pool_healthy"))]
    #[case::shared_prefix_only("croft_pool_latency", None)]
    fn only_a_close_name_is_suggested(#[case] word: &str, #[case] expected: Option<&str>) {
        let valid = ["a", "size", "croft_pool_healthy"];
        assert_eq!(closest(word, valid), expected);
    }

    #[rstest]
    #[case(0, "unknown pod `other`; there is none here")]
    #[case(2, "unknown pod `other`; choose from `a`, `a`")]
    #[case(9, "unknown pod `other`")]
    fn a_few_valid_names_are_listed(#[case] count: usize, #[case] expected: &str) {
        assert_eq!(unknown("pod", "other", vec!["a"; count]), expected);
    }
}
