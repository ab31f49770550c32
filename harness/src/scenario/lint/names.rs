//! Tracks the names that a scenario declares, and checks the fields and variables that use them.

use std::fmt::{self, Display};

use serde_json::Value;

use super::Linter;
use crate::scenario::step::Object;
use crate::scenario::value::Name;
use crate::suggest::{closest, unknown};

const MAX_NAME_LENGTH: usize = 40;

/// What a name refers to. Each kind has a set of names of its own.
#[derive(Clone, Copy)]
pub(super) enum NameKind<'a> {
    Node,
    /// A node that `hold-requests` has named. It is a `Node` too.
    NodeWithHeldRequests,
    Pool,
    Pod,
    Class,
    /// A StorageClass that comes from the scenario's chart values. It is a `Class` too.
    BuiltInClass,
    Claim,
    /// A PVC with `block: true`. It is a `Claim` too.
    BlockClaim,
    Snapshot,
    /// The last component of a path that `verify` may read.
    File,
    /// An object that `apply` created, as `KIND/NAME`.
    Object,
    /// An event reason that the header lists.
    Reason,
    Image,
    /// A disk of any node. It is a `Disk` of its node too.
    AnyDisk,
    Disk {
        node: &'a str,
    },
    ArmedCrashPoint {
        node: &'a str,
    },
}

/// The words for the kind in an error message.
impl Display for NameKind<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node => formatter.write_str("node"),
            Self::NodeWithHeldRequests => formatter.write_str("node with held requests"),
            Self::Pool => formatter.write_str("pool"),
            Self::Pod => formatter.write_str("pod"),
            Self::Class => formatter.write_str("class"),
            Self::BuiltInClass => formatter.write_str("built-in class"),
            Self::Claim => formatter.write_str("claim"),
            Self::BlockClaim => formatter.write_str("block claim"),
            Self::Snapshot => formatter.write_str("snapshot"),
            Self::File => formatter.write_str("file"),
            Self::Object => formatter.write_str("object"),
            Self::Reason => formatter.write_str("event reason"),
            Self::Image => formatter.write_str("image"),
            Self::AnyDisk => formatter.write_str("disk"),
            Self::Disk { node } => write!(formatter, "disk of {node}"),
            Self::ArmedCrashPoint { node } => write!(formatter, "armed crash point of {node}"),
        }
    }
}

/// Returns the variable that stands for a node, volume, disk or image in scripts and objects:
/// `NODE_my_node` for the prefix `NODE` and the name `my-node`.
pub fn variable(prefix: &str, name: &str) -> String {
    format!("{prefix}_{}", name.replace(['-', '.'], "_"))
}

impl Linter {
    /// Lets later steps refer to `name`.
    pub(super) fn declare(&mut self, kind: NameKind, name: &str) {
        let names = self.declared.entry(kind.to_string()).or_default();
        names.insert(name.into());
    }

    /// Declares a name that the scenario's author chose, and reports it if it is malformed.
    pub(super) fn validate_and_declare(&mut self, kind: NameKind, name: &Name) {
        if !is_valid_name(name) {
            let message = format!(
                "the name `{}` must be up to {MAX_NAME_LENGTH} of a-z, 0-9 and inner dashes",
                name.value
            );
            self.report_at(name.line, message);
        }
        self.declare(kind, name);
    }

    pub(super) fn is_declared(&self, kind: NameKind, name: &str) -> bool {
        self.declared_names(kind).any(|declared| declared == name)
    }

    /// Returns true if `name` is declared, or may have been by a part that did not parse.
    pub(super) fn may_be_declared(&self, kind: NameKind, name: &str) -> bool {
        self.is_declared(kind, name) || self.omissions.words.contains(name)
    }

    pub(super) fn declared_names(&self, kind: NameKind) -> impl Iterator<Item = &str> {
        let names = self.declared.get(&kind.to_string());
        names.into_iter().flatten().map(String::as_str)
    }

    /// Reports `name` if it has not been declared, and suggests a close name that has.
    pub(super) fn check_declared(&mut self, kind: NameKind, name: &Name) {
        if !self.may_be_declared(kind, name) {
            // The name that was meant may be in a part that did not parse.
            let omitted = closest(name, self.omissions.words.iter().map(String::as_str));
            let valid = omitted.into_iter().chain(self.declared_names(kind));
            let message = unknown(&kind.to_string(), name, valid);
            self.report_at(name.line, message);
        }
    }

    /// Does [`Self::check_declared`] for an optional field.
    pub(super) fn check_declared_if_set(&mut self, kind: NameKind, name: &Option<Name>) {
        if let Some(name) = name {
            self.check_declared(kind, name);
        }
    }

    /// Gives a name that was parsed without a line number the line that is being checked.
    pub(super) fn name_on_current_line(&self, name: &str) -> Name {
        Name {
            value: name.into(),
            line: self.line,
        }
    }

    /// Does [`Self::check_variables`] for every key and value of `object`.
    pub(super) fn check_variables_in_object(&mut self, object: &Object) {
        let json = Value::Object(object.clone()).to_string();
        self.check_variables(&json);
    }

    /// Reports each variable in an object or an argument that stands for nothing declared. It would
    /// be left in the text as it is, and then never be found.
    pub(super) fn check_variables(&mut self, text: &str) {
        self.check_script_variables(text);

        for used in text.split("$(").skip(1).map(leading_name) {
            self.check_variable(used, "ADDRESS", NameKind::Node);
            self.check_variable(used, "DISK", NameKind::AnyDisk);
            self.check_variable(used, "IMAGE", NameKind::Image);
            self.check_variable(used, "SNAPSHOT", NameKind::Snapshot);
            self.check_variable(used, "CONTENT", NameKind::Snapshot);
        }
    }

    /// Reports each `NODE_` or `VOLUME_` variable whose node or PVC is not declared. A script may
    /// define variables with the other prefixes itself, and fails if it uses one that is not set.
    pub(super) fn check_script_variables(&mut self, text: &str) {
        for used in variables_in(text) {
            self.check_variable(used, "NODE", NameKind::Node);
            self.check_variable(used, "VOLUME", NameKind::Claim);
        }
    }

    /// Reports the variable `used` if it has `prefix` but stands for no declared name of `kind`.
    fn check_variable(&mut self, used: &str, prefix: &str, kind: NameKind) {
        if !used.starts_with(&format!("{prefix}_")) {
            return;
        }

        let valid: Vec<_> = self
            .declared_names(kind)
            .map(|name| variable(prefix, name))
            .collect();
        let mut omitted = self.omissions.words.iter();
        let was_omitted = omitted.any(|word| variable(prefix, word) == used);
        if !valid.iter().any(|name| name == used) && !was_omitted {
            let message = unknown("variable", used, valid.iter().map(String::as_str));
            self.report_at(self.line, message);
        }
    }
}

/// Returns the name of each variable that `text` uses as `$NAME`, `${NAME}` or `$(NAME)`.
fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    let after_dollars = text.split('$').skip(1);
    after_dollars.map(|rest| leading_name(rest.trim_start_matches(['(', '{'])))
}

/// Returns the name of a variable that `text` starts with.
fn leading_name(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

/// Returns true if `name` is a DNS label of at most [`MAX_NAME_LENGTH`] characters.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');

    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}
