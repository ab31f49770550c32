//! Matches names against globs with `*`, `?`, `[a-z]`, `[^a-z]` and `\` escapes.
//!
//! This is the syntax of Go's `filepath.Match`, which the static provisioner's configurations use.

use std::{iter::Peekable, ops::RangeInclusive, str::Chars};

/// The characters of a glob that are yet to be parsed.
type Input<'a> = Peekable<Chars<'a>>;

/// One element of a glob.
enum Token {
    /// Any number of characters.
    Star,
    /// One character of a set. `?` and literal characters are sets too.
    Char(CharSet),
}

/// The characters in `ranges`, or with `negated` all others.
struct CharSet {
    negated: bool,
    ranges: Vec<RangeInclusive<char>>,
}

impl CharSet {
    fn contains(&self, character: char) -> bool {
        let is_listed = self.ranges.iter().any(|range| range.contains(&character));
        is_listed != self.negated
    }
}

/// Returns true if every glob in the comma-separated `patterns` is well formed.
pub fn is_valid(patterns: &str) -> bool {
    patterns.split(',').all(is_valid_glob)
}

/// Returns true if any glob in `patterns` matches the whole of `name`.
pub fn matches(patterns: &str, name: &str) -> bool {
    patterns
        .split(',')
        .any(|glob| matches_glob(glob.trim(), name))
}

/// Returns true if one glob, in which a comma is an ordinary character, matches all of `name`.
pub fn matches_glob(glob: &str, name: &str) -> bool {
    parse(glob).is_some_and(|tokens| tokens_match(&tokens, &Vec::from_iter(name.chars())))
}

/// Returns true if one glob is well formed.
pub fn is_valid_glob(glob: &str) -> bool {
    parse(glob).is_some()
}

/// Parses one glob, and returns `None` if it is malformed.
fn parse(glob: &str) -> Option<Vec<Token>> {
    let mut input = glob.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(character) = input.next() {
        let token = match character {
            '*' => Token::Star,
            '?' => Token::Char(CharSet {
                negated: true,
                ranges: Vec::new(),
            }),
            '[' => Token::Char(parse_set(&mut input)?),
            _ => {
                let literal = unescape(character, &mut input)?;
                Token::Char(CharSet {
                    negated: false,
                    ranges: vec![literal..=literal],
                })
            }
        };
        tokens.push(token);
    }
    Some(tokens)
}

/// Parses what follows a `[`. A set is never empty, so a `]` in first place is a member.
fn parse_set(input: &mut Input<'_>) -> Option<CharSet> {
    let negated = input.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    loop {
        let first = unescape(input.next()?, input)?;
        let last = match input.next_if_eq(&'-') {
            Some(_) => unescape(input.next()?, input)?,
            None => first,
        };
        ranges.push(first..=last);

        if input.next_if_eq(&']').is_some() {
            return Some(CharSet { negated, ranges });
        }
    }
}

/// Returns `character`, or the next character of `input` if `character` is a backslash.
fn unescape(character: char, input: &mut Input<'_>) -> Option<char> {
    if character == '\\' {
        input.next()
    } else {
        Some(character)
    }
}

/// Matches without backtracking, so that a glob with many stars cannot take exponential time.
fn tokens_match(tokens: &[Token], name: &[char]) -> bool {
    // The lengths, in ascending order, of the prefixes of the name that the tokens so far match.
    let mut lengths = vec![0];
    for token in tokens {
        let Some(&shortest) = lengths.first() else {
            return false;
        };
        lengths = match token {
            Token::Star => (shortest..=name.len()).collect(),
            Token::Char(set) => lengths
                .into_iter()
                .filter(|&length| length < name.len() && set.contains(name[length]))
                .map(|length| length + 1)
                .collect(),
        };
    }
    lengths.last() == Some(&name.len())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("*", ".x", true)]
    #[case("nvme*,sd?", "sdb", true)]
    #[case("nvme*,sd?", "sdb1", false)]
    #[case("d[0-3x]", "d2", true)]
    #[case("d[^0-3]", "d2", false)]
    #[case(r"a\*", "ab", false)]
    #[case(r"a\*", "a*", true)]
    #[case("*a*b", "xaxbxb", true)]
    #[case("*a*b", "xbxa", false)]
    #[case(&("*a".repeat(30) + "b"), &"a".repeat(200), false)]
    fn names_match(#[case] patterns: &str, #[case] name: &str, #[case] expected: bool) {
        assert_eq!(matches(patterns, name), expected);
    }
}
