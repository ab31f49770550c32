//! Identifies, reads and merges Kubernetes objects that are held as plain JSON.

use std::fmt;

use serde_json::Value;

/// Identifies one object. The namespace is ignored for a cluster-scoped kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Id {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    /// Creates an ID from its parts.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Reads the ID from an object's `kind` and `metadata`.
    pub fn of(object: &Value) -> Self {
        Self::new(
            text(object, "/kind"),
            text(object, "/metadata/namespace"),
            name(object),
        )
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.name)
    }
}

/// Returns the string at a JSON pointer, or an empty string if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Returns the array at a JSON pointer, or an empty slice if there is none.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    match object.pointer(pointer) {
        Some(Value::Array(items)) => items,
        _ => &[],
    }
}

/// Returns an object's `metadata.name`.
pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// Returns whether an object, such as a Pod or a Node, has the condition `Ready=True`.
pub fn is_ready(object: &Value) -> bool {
    items(object, "/status/conditions")
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Applies `patch` to `base` like a JSON merge patch: objects are merged key by key, and any other
/// value replaces the old one. Unlike in a merge patch, a null is stored and removes no key.
pub fn merge(base: &mut Value, patch: &Value) {
    let (Some(base_fields), Some(patch_fields)) = (base.as_object_mut(), patch.as_object()) else {
        *base = patch.clone();
        return;
    };
    for (key, value) in patch_fields {
        let base_value = base_fields.entry(key).or_insert(Value::Null);
        merge(base_value, value);
    }
}

/// Returns the merge patch that reverts `patch`, given the object as it was before.
pub fn reverse_patch(before: &Value, patch: &Value) -> Value {
    match patch.as_object() {
        Some(patch_fields) if before.is_object() => patch_fields
            .iter()
            .map(|(key, value)| (key.clone(), reverse_patch(&before[key], value)))
            .collect(),
        _ => before.clone(),
    }
}
