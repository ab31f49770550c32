//! The groups of fields that several verbs share, and the macro that declares a verb's fields.

use crate::scenario::value::{Errno, Name, Texts, TimeSpan};

/// The `timing` group: how long an expectation may take to hold, and how long it must then last.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub within: Option<TimeSpan>,
    /// The step's `for` field.
    pub lasting: Option<TimeSpan>,
}

/// The `target` group: the object that a step is about. A step must name it in exactly one way.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    pub pod: &'a Option<Name>,
    pub claim: &'a Option<Name>,
    /// The name of a PVC, standing for its PV.
    pub volume: &'a Option<Name>,
    pub class: &'a Option<Name>,
    pub node: &'a Option<Name>,
    pub kind: &'a Option<String>,
    pub name: &'a Option<Name>,
    pub namespace: &'a Option<String>,
}

/// The `script` group: a shell script, and the result that is expected of it.
#[derive(Debug, Clone, Copy)]
pub struct Command<'a> {
    pub run: &'a str,
    pub args: &'a [String],
    pub status: Option<i32>,
    pub fails: Option<Errno>,
    pub output: &'a Option<String>,
    pub contains: &'a Option<String>,
}

/// The `plugin` group: a run of `kubectl croft`, and the result that is expected of it.
#[derive(Debug, Clone, Copy)]
pub struct PluginCall<'a> {
    pub args: &'a [String],
    pub input: &'a str,
    pub status: Option<i32>,
    pub contains: &'a Texts,
    pub lacks: &'a Texts,
}

/// Declares a struct of the scenario format, with kebab-case fields and no unknown ones.
///
/// `Verb + timing + target { ... }` also adds the fields of each group named, and a method that
/// returns them. The macro splices them in because `serde(flatten)` would lose line numbers.
/// The caller must import the types that the group uses.
macro_rules! fields {
    ($(#[$meta:meta])* $verb:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $verb { $($fields)* }
    };

    ($(#[$meta:meta])* $verb:ident + timing $(+ $group:ident)* { $($fields:tt)* }) => {
        fields! {
            $(#[$meta])*
            $verb $(+ $group)* {
                $($fields)*
                /// How long the expected state may take to appear. The default is 1m, or zero if
                /// `for` is given.
                pub within: Option<TimeSpan>,
                /// How long the expected state must last once it has appeared.
                #[serde(rename = "for")]
                pub lasting: Option<TimeSpan>,
            }
        }

        impl $verb {
            /// Returns the step's `within` and `for`.
            pub fn timing(&self) -> Timing {
                Timing {
                    within: self.within,
                    lasting: self.lasting,
                }
            }
        }
    };

    ($(#[$meta:meta])* $verb:ident + target $(+ $group:ident)* { $($fields:tt)* }) => {
        fields! {
            $(#[$meta])*
            $verb $(+ $group)* {
                /// Targets this pod.
                pub pod: Option<Name>,
                /// Targets this PVC.
                pub claim: Option<Name>,
                /// Targets the PV of this PVC.
                pub volume: Option<Name>,
                /// Targets this StorageClass.
                pub class: Option<Name>,
                /// Targets this Node.
                pub node: Option<Name>,
                /// Targets an object of any kind, together with `name`.
                pub kind: Option<String>,
                /// The name of the object given by `kind`.
                pub name: Option<Name>,
                /// The namespace of the object given by `kind`. The default is the scenario's.
                pub namespace: Option<String>,
                $($fields)*
            }
        }

        impl $verb {
            /// Returns the fields that name the step's object.
            pub fn target(&self) -> Target<'_> {
                Target {
                    pod: &self.pod,
                    claim: &self.claim,
                    volume: &self.volume,
                    class: &self.class,
                    node: &self.node,
                    kind: &self.kind,
                    name: &self.name,
                    namespace: &self.namespace,
                }
            }
        }
    };

    ($(#[$meta:meta])* $verb:ident + script $(+ $group:ident)* { $($fields:tt)* }) => {
        fields! {
            $(#[$meta])*
            $verb $(+ $group)* {
                $($fields)*
                /// The script, run by `sh -eu`.
                pub run: String,
                /// The script's arguments, from $1 on.
                #[serde(default)]
                pub args: Vec<String>,
                /// The exit status that the script must have. The default is 0.
                pub status: Option<i32>,
                /// The script must fail, and print this error's message.
                pub fails: Option<Errno>,
                /// The script's whole output, ignoring white space at either end.
                pub output: Option<String>,
                /// Text that the script's output must contain.
                pub contains: Option<String>,
            }
        }

        impl $verb {
            /// Returns the step's script and its expected result.
            pub fn command(&self) -> Command<'_> {
                Command {
                    run: &self.run,
                    args: &self.args,
                    status: self.status,
                    fails: self.fails,
                    output: &self.output,
                    contains: &self.contains,
                }
            }
        }
    };

    ($(#[$meta:meta])* $verb:ident + plugin $(+ $group:ident)* { $($fields:tt)* }) => {
        fields! {
            $(#[$meta])*
            $verb $(+ $group)* {
                /// The arguments that follow `kubectl croft`.
                pub args: Vec<String>,
                /// The plugin's standard input.
                pub input: Option<String>,
                /// The exit status that the plugin must have. The default is 0.
                pub status: Option<i32>,
                /// Text that the plugin must print, on standard output or standard error.
                #[serde(default)]
                pub contains: Texts,
                /// Text that the plugin must not print.
                #[serde(default)]
                pub lacks: Texts,
                $($fields)*
            }
        }

        impl $verb {
            /// Returns the step's run of the plugin and its expected result.
            pub fn call(&self) -> PluginCall<'_> {
                PluginCall {
                    args: &self.args,
                    input: self.input.as_deref().unwrap_or_default(),
                    status: self.status,
                    contains: &self.contains,
                    lacks: &self.lacks,
                }
            }
        }
    };
}
pub(in crate::scenario) use fields;
