//! Compares the declared objects with the live ones, and plans how to make them agree. No I/O.

use std::collections::BTreeMap;

use croft_model::names::BUILTIN_LABEL;
use serde_json::{Value, json};

use crate::Context;
use crate::{Kind, desired::DECLARED_ANNOTATIONS};

const OWNER_REFERENCES: &str = "/metadata/ownerReferences";

/// One action on one object.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// Create a declared object that is missing.
    Create(&'a Value),
    /// Apply a merge patch, which fails if the live object has changed since it was read.
    Repair { live: &'a Value, patch: Value },
    /// Delete the live object and create the declared one, as an immutable field differs.
    Replace { live: &'a Value, desired: &'a Value },
    /// Delete a built-in object that is no longer declared.
    Prune(&'a Value),
    /// Warn that a live object which is not croft's has taken a declared name.
    WarnNameClash(&'a Value),
}

impl Step<'_> {
    /// Returns the live object that the step concerns, or the declared one if there is none.
    pub fn object(&self) -> &Value {
        match self {
            Self::Create(object) | Self::Prune(object) | Self::WarnNameClash(object) => object,
            Self::Repair { live, .. } | Self::Replace { live, .. } => live,
        }
    }
}

/// Returns the steps that make the live objects agree with the declared ones.
pub fn plan<'a>(kind: Kind, desired: &'a [Value], live: &'a [Value]) -> Vec<Step<'a>> {
    let mut steps: Vec<_> = desired
        .iter()
        .filter_map(|desired| plan_object(kind, desired, find_named(live, name_of(desired))))
        .collect();

    for object in live {
        let is_declared = find_named(desired, name_of(object)).is_some();
        if kind != Kind::Namespace && is_builtin(object) && !is_terminating(object) && !is_declared
        {
            steps.push(Step::Prune(object));
        }
    }
    steps
}

/// Plans the step for one declared object, given the live object of the same name.
fn plan_object<'a>(kind: Kind, desired: &'a Value, live: Option<&'a Value>) -> Option<Step<'a>> {
    // The Namespace is not a built-in object: croft neither creates it nor gives it the label.
    let live = match live {
        Some(live) => live,
        None if kind == Kind::Namespace => return None,
        None => return Some(Step::Create(desired)),
    };
    if kind != Kind::Namespace && !is_builtin(live) {
        return Some(Step::WarnNameClash(live));
    }
    if is_terminating(live) {
        return None;
    }

    let has_drifted = |pointer: &&str| differs_at(pointer, desired, live);
    if kind.immutable_fields().iter().any(has_drifted) {
        return Some(Step::Replace { live, desired });
    }
    let patch = repair_patch(kind, desired, live)?;
    Some(Step::Repair { live, patch })
}

/// Returns a merge patch for the mutable fields that differ, if any do. The patch leaves alone the
/// labels and annotations that others added.
fn repair_patch(kind: Kind, desired: &Value, live: &Value) -> Option<Value> {
    let mut pointers = kind.mutable_fields().to_vec();
    if desired.pointer(OWNER_REFERENCES).is_some() {
        pointers.push(OWNER_REFERENCES);
    }

    let mut patch = Value::Null;
    for pointer in pointers {
        if differs_at(pointer, desired, live) {
            set_field(&mut patch, pointer, field(desired, pointer).clone());
        }
    }
    for map in ["labels", "annotations"] {
        for (key, value) in desired["metadata"][map].as_object().into_iter().flatten() {
            if live["metadata"][map][key] != *value {
                patch["metadata"][map][key] = value.clone();
            }
        }
    }
    for key in undeclared_annotations(desired, live) {
        patch["metadata"]["annotations"][key] = Value::Null;
    }
    if patch.is_null() {
        return None;
    }

    patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    Some(patch)
}

/// Returns the keys of the annotations that an earlier configuration declared, and this one does not.
fn undeclared_annotations<'a>(desired: &Value, live: &'a Value) -> Vec<&'a str> {
    let Some(earlier) = live["metadata"]["annotations"][DECLARED_ANNOTATIONS].as_str() else {
        return Vec::new();
    };
    earlier
        .split(',')
        .chain([DECLARED_ANNOTATIONS])
        .filter(|key| desired["metadata"]["annotations"][key].is_null())
        .collect()
}

/// Compares one field of two objects. All empty values count as equal, because the API server
/// leaves some of them out and fills others in.
fn differs_at(pointer: &str, desired: &Value, live: &Value) -> bool {
    let empty = [Value::Null, json!(false), json!([]), json!({})];
    let desired = field(desired, pointer);
    let live = field(live, pointer);
    desired != live && !(empty.contains(desired) && empty.contains(live))
}

fn field<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

/// Sets the field at a JSON pointer, and creates the maps on the way to it.
fn set_field(object: &mut Value, pointer: &str, value: Value) {
    let mut field = object;
    for key in pointer.split('/').skip(1) {
        field = &mut field[key];
    }
    *field = value;
}

/// Returns true if the agent has the image and the configuration in the chart's ConfigMap.
pub fn is_installed_version(
    context: &Context,
    config_map: Option<&BTreeMap<String, String>>,
) -> bool {
    let Some(data) = config_map else {
        // Either the chart is being uninstalled, or this agent was started without it.
        return context.install.image.is_none();
    };
    data.get("config.yaml") == Some(&context.config.source)
        && data.get("image") == context.install.image.as_ref()
}

/// Returns an object's name.
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Returns the object that has this name.
pub fn find_named<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| name_of(object) == name)
}

/// Returns true if the object has the label that allows croft to change it.
pub fn is_builtin(object: &Value) -> bool {
    object["metadata"]["labels"][BUILTIN_LABEL] == "true"
}

fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

#[cfg(test)]
mod tests;
