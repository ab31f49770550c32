//! Assertions about errors.
//!
//! A test matches an error's kind, so that rewording a message breaks only the one test that checks
//! its text. Other tests use text only where the kind is missing, or covers several refusals.

use std::fmt::Display;

use croft_pool::Fault;
use croft_sys::mount;

/// An error that has an enum to say what went wrong.
pub trait HasKind {
    type Kind;

    fn kind(&self) -> &Self::Kind;
}

impl HasKind for croft_pool::Error {
    type Kind = Fault;

    fn kind(&self) -> &Fault {
        &self.fault
    }
}

impl HasKind for mount::Error {
    type Kind = Self;

    fn kind(&self) -> &Self {
        self
    }
}

/// Asserts that a result is an error whose kind matches a pattern, as in `matches!`. A third
/// argument is text that the error's message must contain.
macro_rules! assert_fails {
    ($result:expr, $kind:pat $(if $guard:expr)? $(, $text:expr)? $(,)?) => {{
        let error = $crate::failure::error_of($result);
        assert!(
            matches!($crate::failure::HasKind::kind(&error), $kind $(if $guard)?),
            "expected {}, found: {error:?}",
            stringify!($kind $(if $guard)?)
        );
        $($crate::failure::assert_contains(&error, $text);)?
    }};
}
pub(crate) use assert_fails;

/// Asserts that `result` is an error whose message contains `text`. This is for errors that have no
/// kind.
#[track_caller]
pub fn assert_fails_saying<T>(result: anyhow::Result<T>, text: &str) {
    assert_contains(&error_of(result), text);
}

/// Returns the error in `result`. Unlike `unwrap_err`, this does not need `T` to be `Debug`.
#[track_caller]
pub fn error_of<T, E>(result: Result<T, E>) -> E {
    result.err().expect("it succeeded")
}

/// Asserts that the message of `error` contains `text`.
#[track_caller]
pub fn assert_contains(error: &impl Display, text: &str) {
    let message = error.to_string();
    assert!(message.contains(text), "expected {text:?} in: {message}");
}
