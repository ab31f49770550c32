//! Pins the released public API of `croft_agent`: every path, signature, constant, field, variant
//! and trait implementation that another crate can depend on.
//!
//! This test is only ever added to. If it stops compiling, a change breaks callers: restore the old
//! name with a re-export or a forwarding method, and leave the pin as it is.
//!
//! Only the tests in `values` run. Everything else is checked by the compiler:
//!
//! - A plain function is coerced to a function pointer of its signature.
//! - An async or generic function is called by a wrapper with its signature.
//! - A type's second path is pinned by an identity function from one path to the other.
//! - Types are described to the macros below.

#![allow(dead_code, reason = "pins are compiled and never called")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out in full")]
#![allow(
    clippy::extra_unused_lifetimes,
    reason = "the macros declare `'a` for every type"
)]

use std::{
    marker::PhantomData,
    panic::{RefUnwindSafe, UnwindSafe},
};

/// Pins the traits that a type implements. In all these macros a type may borrow for `'a`.
macro_rules! implements {
    ($name:ty: $($bounds:tt)+) => {
        const _: () = {
            fn require<T: $($bounds)+>() {}

            fn check<'a>() {
                require::<$name>();
            }
        };
    };
}

/// Pins the names and types of the public fields of a struct that also has private ones.
macro_rules! fields {
    ($name:ty { $($field:tt: $type:ty),* $(,)? }) => {
        const _: () = {
            fn read<'a>(_value: &$name) {
                $(
                    // Two statements, so that the expected type cannot cause a coercion.
                    let found = $crate::type_of(&_value.$field);
                    let _: std::marker::PhantomData<$type> = found;
                )*
            }
        };
    };
}

/// Pins a struct that callers can write as a literal, so that it cannot gain a field either.
macro_rules! structure {
    ($name:ty { $($field:tt: $type:ty),* $(,)? }) => {
        fields! { $name { $($field: $type),* } }

        const _: () = {
            type Pinned<'a> = $name;

            fn build<'a>() -> Pinned<'a> {
                Pinned { $($field: $crate::any::<$type>()),* }
            }
        };
    };
}

/// Pins all variants of an enum, with their payloads or the numbers that `as` gives them.
macro_rules! enumeration {
    ($name:ty {
        $(
            $variant:ident
            $(($($item:ty),*))?
            $({ $($field:ident: $type:ty),* $(,)? })?
            $(= $number:literal)?
        ),* $(,)?
    }) => {
        const _: () = {
            type Pinned<'a> = $name;

            fn build<'a>() {
                $(
                    let _: Pinned<'a> = Pinned::$variant
                        $(($($crate::any::<$item>()),*))?
                        $({ $($field: $crate::any::<$type>()),* })?;
                )*
            }

            fn match_exhaustively(value: Pinned<'_>) {
                match value {
                    $(Pinned::$variant { .. } => {})*
                }
            }

            $($(assert!(Pinned::$variant as i32 == $number);)?)*
        };
    };
}

#[path = "public_api/admin.rs"]
mod admin;
#[path = "public_api/cluster.rs"]
mod cluster;
#[path = "public_api/config.rs"]
mod config;
#[path = "public_api/crash.rs"]
mod crash;
#[path = "public_api/csi.rs"]
mod csi;
#[path = "public_api/discovery.rs"]
mod discovery;
#[path = "public_api/grpc.rs"]
mod grpc;
#[path = "public_api/mount.rs"]
mod mount;
#[path = "public_api/pool.rs"]
mod pool;
#[path = "public_api/provisioner.rs"]
mod provisioner;
#[path = "public_api/values.rs"]
mod values;
#[path = "public_api/volume.rs"]
mod volume;

/// The traits that a type gets from its fields, and can lose when a private field changes.
trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}

/// Stands for a value of any type, in code that never runs.
fn any<T>() -> T {
    unreachable!("pins are never called")
}

fn type_of<T>(_: &T) -> PhantomData<T> {
    PhantomData
}

fn assert_send(_: impl Send) {}
