//! Shell completion. kubectl asks the program `kubectl_complete-croft`, which is a link to this one.

use std::{path::Path, time::Duration};

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use croft_kube::{
    objects::{Object, list},
    pv,
};
use k8s_openapi::api::{
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Api, ResourceExt};

use crate::{
    Arguments,
    session::{Connection, Session, say},
};

const PATIENCE: Duration = Duration::from_secs(3);
/// Cobra's directives: let the shell offer files, or not.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

/// The words typed so far, if this run is a request for completions. The last may be empty.
pub fn requested() -> Option<Vec<String>> {
    let mut words = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .peekable();
    let linked = Path::new(&words.next()?).file_name()? == "kubectl_complete-croft";
    (linked || words.next_if_eq("__complete").is_some()).then(|| words.collect())
}

#[derive(Debug, PartialEq)]
enum Wanted {
    Words(Vec<String>),
    /// A value for the argument with this id.
    Value(String),
}

pub async fn answer(words: &[String]) {
    let (typed, before) = words
        .split_last()
        .map_or(("", words), |(last, before)| (last, before));
    let (wanted, connection) = read(before, typed);
    let directive = if wanted == Wanted::Value("kubeconfig".into()) {
        FILES
    } else {
        NO_FILES
    };
    let candidates = match wanted {
        Wanted::Words(words) => words,
        Wanted::Value(id) => tokio::time::timeout(PATIENCE, look_up(&id, connection))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default(),
    };
    candidates
        .iter()
        .filter(|word| word.starts_with(typed))
        .for_each(say);
    say(directive);
}

fn read(before: &[String], typed: &str) -> (Wanted, Connection) {
    let (mut root, mut connection) = (Arguments::command(), Connection::default());
    root.build();
    let (mut command, mut position, mut pending): (&Command, usize, Option<&Arg>) =
        (&root, 0, None);
    for word in before
        .iter()
        .flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='))
    {
        if let Some(option) = pending.take() {
            match option.get_id().as_str() {
                "kubeconfig" => connection.kubeconfig = Some(word.into()),
                "context" => connection.context = Some(word.into()),
                "namespace" => connection.namespace = crate::session::name(word).ok(),
                _ => {}
            }
        } else if word.starts_with('-') {
            pending = command
                .get_arguments()
                .find(|it| spellings(it).any(|it| it == word) && it.get_action().takes_values());
        } else if let Some(inner) = command.find_subcommand(word) {
            command = inner;
        } else {
            position += 1;
        }
    }
    let wanted = match pending.or(command
        .get_positionals()
        .nth(position)
        .filter(|_| !typed.starts_with('-')))
    {
        Some(argument) if argument.get_possible_values().is_empty() => {
            Wanted::Value(argument.get_id().to_string())
        }
        Some(argument) => Wanted::Words(
            argument
                .get_possible_values()
                .iter()
                .map(|it| it.get_name().into())
                .collect(),
        ),
        None if typed.starts_with('-') => {
            Wanted::Words(command.get_arguments().flat_map(spellings).collect())
        }
        None => Wanted::Words(
            command
                .get_subcommands()
                .map(|inner| inner.get_name().into())
                .collect(),
        ),
    };
    (wanted, connection)
}

fn spellings(argument: &Arg) -> impl Iterator<Item = String> {
    let long = argument.get_long().map(|long| format!("--{long}"));
    long.into_iter()
        .chain(argument.get_short().map(|short| format!("-{short}")))
}

async fn look_up(id: &str, connection: Connection) -> Result<Vec<String>> {
    async fn names<K: Object>(api: Api<K>, wanted: fn(&K) -> bool) -> Result<Vec<String>> {
        Ok(list(&api, "")
            .await?
            .iter()
            .filter(|it| wanted(it))
            .map(ResourceExt::name_any)
            .collect())
    }
    let session = Session::open(connection).await?;
    match id {
        "node" => names::<Node>(session.all(), |_| true).await,
        "namespace" | "croft_namespace" => names::<Namespace>(session.all(), |_| true).await,
        "claim" => {
            names::<PersistentVolumeClaim>(session.within(&session.namespace), |_| true).await
        }
        "class" => {
            names::<StorageClass>(session.all(), |it| {
                it.provisioner == croft_model::names::DRIVER
            })
            .await
        }
        "volume" | "volumes" => {
            names::<PersistentVolume>(session.all(), |it| pv::csi_source(it).is_some()).await
        }
        _ => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("", "re", "release-node")]
    #[case("volumes -o", "", "yaml")]
    #[case("shrink", "--", "--dry-run")]
    #[case("shrink", "--", "--context")]
    #[case("-n db shrink --yes", "", "Value(\"claim\")")]
    #[case("shrink --namespace=db data", "", "Value(\"size\")")]
    #[case("purge --node", "", "Value(\"node\")")]
    fn offers_what_comes_next(#[case] before: &str, #[case] typed: &str, #[case] expected: &str) {
        let (wanted, connection) = read(
            &before
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>(),
            typed,
        );
        assert!(format!("{wanted:?}").contains(expected), "{wanted:?}");
        assert_eq!(connection.namespace.is_some(), before.contains("db"));
    }
}
