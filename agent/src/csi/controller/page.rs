//! Cuts the lists of volumes and of snapshots into pages. No I/O.

use tonic::{Result, Status};

/// A page token is this prefix, followed by the last ID of the previous page.
const TOKEN_PREFIX: &str = "after:";

/// The part of a list that a request asks for.
pub struct Page<'a> {
    /// Zero stands for no limit.
    size: usize,
    last_listed: &'a str,
}

impl<'a> Page<'a> {
    pub fn parse(max_entries: i32, starting_token: &'a str) -> Result<Self> {
        let size = usize::try_from(max_entries)
            .map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        let last_listed = match starting_token {
            "" => "",
            token => token
                .strip_prefix(TOKEN_PREFIX)
                .ok_or_else(|| Status::aborted("the starting token is not croft's"))?,
        };
        Ok(Self { size, last_listed })
    }

    /// Returns true if no earlier page had this ID.
    pub fn may_hold(&self, id: &str) -> bool {
        id > self.last_listed
    }

    /// Sorts `items` by ID, leaves those of this page, and returns the token for the next, if any.
    pub fn cut<T>(&self, items: &mut Vec<T>, id_of: fn(&T) -> &str) -> String {
        items.retain(|item| self.may_hold(id_of(item)));
        items.sort_by(|left, right| id_of(left).cmp(id_of(right)));
        if self.size == 0 || items.len() <= self.size {
            return String::new();
        }

        items.truncate(self.size);
        format!("{TOKEN_PREFIX}{}", id_of(&items[self.size - 1]))
    }
}
