//! From the declared objects and the live ones to the writes that make them agree. No I/O.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Agent, Kind};
use croft_model::names::BUILTIN_LABEL;

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Create(&'a Value),
    /// The live object, and a merge patch that fails if it has changed since.
    Repair(&'a Value, Value),
    /// The live object, and the declared one.
    Replace(&'a Value, &'a Value),
    Prune(&'a Value),
    /// The name is taken by an object that is not croft's to touch.
    Clash(&'a Value),
}

impl Step<'_> {
    pub fn object(&self) -> &Value {
        let (Self::Create(it)
        | Self::Repair(it, _)
        | Self::Replace(it, _)
        | Self::Prune(it)
        | Self::Clash(it)) = self;
        it
    }
}

fn at<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    at(object, pointer).as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub fn is_builtin(object: &Value) -> bool {
    object["metadata"]["labels"][BUILTIN_LABEL] == "true"
}

/// Whether the agent is what is installed now, given the data of the chart's ConfigMap.
pub fn is_current(agent: &Agent, installed: Option<&BTreeMap<String, String>>) -> bool {
    match installed {
        Some(data) => {
            data.get("config.yaml") == Some(&agent.config.source)
                && data.get("image") == agent.install.image.as_ref()
        }
        // Either the chart is being uninstalled, or this agent was started without it.
        None => agent.install.image.is_none(),
    }
}

pub fn plan<'a>(kind: Kind, desired: &'a [Value], live: &'a [Value]) -> Vec<Step<'a>> {
    let find =
        |among: &'a [Value], like: &Value| among.iter().find(|object| name(object) == name(like));
    let leaving = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
    let is_namespace = kind == Kind::Namespace;
    let kept = desired
        .iter()
        .filter_map(|wanted| match find(live, wanted) {
            None => (!is_namespace).then_some(Step::Create(wanted)),
            Some(found) if !is_builtin(found) && !is_namespace => Some(Step::Clash(found)),
            Some(found) if leaving(found) => None,
            Some(found) => mend(kind, wanted, found),
        });
    let stale = |found: &&Value| {
        !is_namespace && is_builtin(found) && !leaving(found) && find(desired, found).is_none()
    };
    kept.chain(live.iter().filter(stale).map(Step::Prune))
        .collect()
}

/// Labels and annotations that others added are left as they are.
fn mend<'a>(kind: Kind, wanted: &'a Value, found: &'a Value) -> Option<Step<'a>> {
    // The API server leaves some empty values out, and fills others in.
    let is_empty =
        |value: &Value| [Value::Null, json!(false), json!([]), json!({})].contains(value);
    let differs = |pointer: &&&str| {
        let (wanted, found) = (at(wanted, pointer), at(found, pointer));
        wanted != found && !(is_empty(wanted) && is_empty(found))
    };
    let (mutable, immutable) = kind.fields();
    if immutable.iter().any(|pointer| differs(&pointer)) {
        return Some(Step::Replace(found, wanted));
    }
    let mut patch = Value::Null;
    let owners = wanted
        .pointer("/metadata/ownerReferences")
        .map(|_| &"/metadata/ownerReferences");
    for pointer in mutable.iter().chain(owners).filter(differs) {
        *pointer
            .split('/')
            .skip(1)
            .fold(&mut patch, |inner, key| &mut inner[key]) = at(wanted, pointer).clone();
    }
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].as_object().into_iter().flatten() {
            if found["metadata"][map][key] != *value {
                patch["metadata"][map][key] = value.clone();
            }
        }
    }
    (!patch.is_null()).then(|| {
        patch["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"].clone();
        Step::Repair(found, patch)
    })
}

#[cfg(test)]
mod tests;
