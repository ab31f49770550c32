//! `namePattern`: comma-separated globs with `*`, `?`, `[a-z]`, `[^a-z]` and backslash escapes.
//!
//! This is the syntax of Go's `filepath.Match`, which the static provisioner's configurations are written in.

enum Token {
    Star,
    Set {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

pub fn is_valid(patterns: &str) -> bool {
    patterns.split(',').all(|pattern| tokens(pattern).is_some())
}

pub fn matches(patterns: &str, name: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    patterns
        .split(',')
        .filter_map(|pattern| tokens(pattern.trim()))
        .any(|tokens| fits(&tokens, &name))
}

fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let (mut rest, mut tokens) = (pattern.chars().peekable(), Vec::new());
    let literal =
        |c, rest: &mut dyn Iterator<Item = char>| if c == '\\' { rest.next() } else { Some(c) };
    while let Some(c) = rest.next() {
        tokens.push(match c {
            '*' => Token::Star,
            '?' => Token::Set {
                negated: true,
                ranges: Vec::new(),
            },
            '[' => {
                let (negated, mut ranges) = (rest.next_if_eq(&'^').is_some(), Vec::new());
                while ranges.is_empty() || rest.next_if_eq(&']').is_none() {
                    let low = literal(rest.next()?, &mut rest)?;
                    let high = if rest.next_if_eq(&'-').is_some() {
                        literal(rest.next()?, &mut rest)?
                    } else {
                        low
                    };
                    ranges.push((low, high));
                }
                Token::Set { negated, ranges }
            }
            _ => Token::Set {
                negated: false,
                ranges: vec![literal(c, &mut rest).map(|c| (c, c))?],
            },
        });
    }
    Some(tokens)
}

fn fits(tokens: &[Token], name: &[char]) -> bool {
    // The lengths, in order, of the starts of the name that the tokens so far match.
    let mut lengths = vec![0];
    for token in tokens {
        lengths = match token {
            Token::Star => lengths
                .first()
                .into_iter()
                .flat_map(|shortest| *shortest..=name.len())
                .collect(),
            Token::Set { negated, ranges } => {
                let takes = |c: &char| {
                    ranges.iter().any(|(low, high)| (low..=high).contains(&c)) != *negated
                };
                lengths
                    .into_iter()
                    .filter(|at| name.get(*at).is_some_and(takes))
                    .map(|at| at + 1)
                    .collect()
            }
        };
    }
    lengths.last() == Some(&name.len())
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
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
        assert_eq!(super::matches(patterns, name), expected);
    }
}
