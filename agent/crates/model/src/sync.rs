//! Locking a mutex that a panicked task may have held.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a task that panicked is restarted, and must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
