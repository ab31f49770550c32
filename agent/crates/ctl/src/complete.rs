//! Completes command lines for the shell.
//!
//! kubectl runs the program `kubectl_complete-croft`, which is a link to the plugin. It expects the
//! output of Cobra, the library that kubectl is built on: one candidate a line, then a directive.

use std::{env, path::Path, time::Duration};

use anyhow::Result;
use clap::{Arg, Args, Command, CommandFactory, FromArgMatches};
use croft_kube::{
    objects::{Object, list},
    pv,
};
use croft_model::names::DRIVER;
use k8s_openapi::api::{
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Api, ResourceExt};
use tokio::time::timeout;

use crate::{
    Arguments,
    console::say,
    inventory::{Inventory, State},
    session::{ClusterOptions, Session, parse_name},
};

/// How long the user's shell may wait for the cluster.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(4);
/// Cobra's directive that lets the shell offer file names.
const OFFER_FILES: &str = ":0";
/// Cobra's directive that stops the shell from offering file names.
const OFFER_NO_FILES: &str = ":4";

/// What can come next on the command line.
#[derive(Debug, PartialEq)]
enum Expected {
    /// One of these words.
    Words(Vec<String>),
    /// A value for the argument with this clap ID, which is the name of its field.
    Value(String),
}

/// What the words typed so far amount to.
struct PartialCommand {
    expected: Expected,
    /// The cluster and namespace in which to look names up.
    cluster: ClusterOptions,
}

/// Returns the words typed so far, if this run is a request for completions. The last word is the
/// one to complete, and may be empty.
pub fn words_to_complete() -> Option<Vec<String>> {
    let words: Vec<_> = env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let (program, arguments) = words.split_first()?;
    if Path::new(program).file_name()? == "kubectl_complete-croft" {
        return Some(arguments.to_vec());
    }

    match arguments.split_first() {
        Some((first, rest)) if first == "__complete" => Some(rest.to_vec()),
        _ => None,
    }
}

/// Prints the candidates for the last of `words`. A failed or slow lookup gives none.
pub async fn print_completions(words: &[String]) {
    let (prefix, earlier_words) = match words.split_last() {
        Some((last, earlier)) => (last.as_str(), earlier),
        None => ("", words),
    };
    let PartialCommand { expected, cluster } = parse(earlier_words, prefix);

    let directive = match &expected {
        Expected::Value(id) if id == "kubeconfig" || id == "file" => OFFER_FILES,
        _ => OFFER_NO_FILES,
    };
    let candidates = match expected {
        Expected::Words(words) => words,
        Expected::Value(id) => match timeout(LOOKUP_TIMEOUT, look_up_values(&id, cluster)).await {
            Ok(Ok(names)) => names,
            _ => Vec::new(),
        },
    };

    for candidate in candidates {
        if candidate.starts_with(prefix) {
            say(candidate);
        }
    }
    say(directive);
}

/// Follows `earlier_words` through clap's definitions, up to the word that starts with `prefix`.
fn parse(earlier_words: &[String], prefix: &str) -> PartialCommand {
    let mut root = Arguments::command();
    root.build();

    let mut cluster = options_without_flags();
    let mut command = &root;
    let mut positionals_seen = 0;
    let mut flag_awaiting_value: Option<&Arg> = None;
    for word in earlier_words.iter().flat_map(|word| split_long_flag(word)) {
        if let Some(flag) = flag_awaiting_value.take() {
            match flag.get_id().as_str() {
                "kubeconfig" => cluster.kubeconfig = Some(word.into()),
                "context" => cluster.context = Some(word.into()),
                "cluster" => cluster.cluster = Some(word.into()),
                "user" => cluster.user = Some(word.into()),
                "as_user" => cluster.as_user = Some(word.into()),
                "as_group" => cluster.as_group.push(word.into()),
                "as_uid" => cluster.as_uid = Some(word.into()),
                "croft_namespace" => cluster.croft_namespace = parse_name(word).unwrap_or_default(),
                "namespace" => cluster.namespace = parse_name(word).ok(),
                _ => {}
            }
        } else if word.starts_with('-') {
            flag_awaiting_value = find_flag_with_value(command, word);
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals_seen += 1;
        }
    }

    let expected = if let Some(flag) = flag_awaiting_value {
        expected_value(flag)
    } else if prefix.starts_with('-') {
        Expected::Words(command.get_arguments().flat_map(flag_names).collect())
    } else if let Some(positional) = command.get_positionals().nth(positionals_seen) {
        expected_value(positional)
    } else {
        let subcommands = command.get_subcommands().map(Command::get_name);
        Expected::Words(subcommands.map(String::from).collect())
    };
    PartialCommand { expected, cluster }
}

/// Returns the options that clap's defaults and the environment give.
fn options_without_flags() -> ClusterOptions {
    let command = ClusterOptions::augment_args(Command::new("croft"));
    command
        .try_get_matches_from(["croft"])
        .and_then(|matches| ClusterOptions::from_arg_matches(&matches))
        .unwrap_or_default()
}

/// Splits `--flag=value` into two words, and leaves any other word whole.
fn split_long_flag(word: &str) -> Vec<&str> {
    match word.split_once('=') {
        Some((flag, value)) if word.starts_with("--") => vec![flag, value],
        _ => vec![word],
    }
}

/// Returns the flag that `word` names, if that flag takes a value.
fn find_flag_with_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command
        .get_arguments()
        .filter(|argument| argument.get_action().takes_values())
        .find(|argument| flag_names(argument).any(|name| name == word))
}

/// Returns the long and short forms of a flag, with their dashes.
fn flag_names(argument: &Arg) -> impl Iterator<Item = String> {
    let long = argument.get_long().map(|long| format!("--{long}"));
    let short = argument.get_short().map(|short| format!("-{short}"));
    [long, short].into_iter().flatten()
}

fn expected_value(argument: &Arg) -> Expected {
    let values = argument.get_possible_values();
    if values.is_empty() {
        return Expected::Value(argument.get_id().to_string());
    }
    Expected::Words(values.iter().map(|value| value.get_name().into()).collect())
}

/// Lists the names of the API objects that the argument with this clap ID can refer to.
async fn look_up_values(id: &str, cluster: ClusterOptions) -> Result<Vec<String>> {
    let session = Session::open(cluster).await?;
    match id {
        "node" | "to" => list_names::<Node>(session.cluster_api(), |_| true).await,
        "namespace" | "croft_namespace" => {
            list_names::<Namespace>(session.cluster_api(), |_| true).await
        }
        "deleted_volume" => {
            let inventory = Inventory::collect(&session).await?;
            let mut items = inventory.items();
            items.retain(|item| item.state == State::Deleted);
            Ok(items.into_iter().map(|item| item.name).collect())
        }
        "claim" | "names" => {
            let pvcs = session.namespaced_api::<PersistentVolumeClaim>(&session.namespace);
            list_names(pvcs, |_| true).await
        }
        "class" => {
            let classes = session.cluster_api::<StorageClass>();
            list_names(classes, |class| class.provisioner == DRIVER).await
        }
        "volume" | "volumes" => {
            let pvs = session.cluster_api::<PersistentVolume>();
            list_names(pvs, |pv| pv::csi_source(pv).is_some()).await
        }
        _ => Ok(Vec::new()),
    }
}

async fn list_names<K: Object>(api: Api<K>, is_wanted: fn(&K) -> bool) -> Result<Vec<String>> {
    let mut objects = list(&api, "").await?;
    objects.retain(is_wanted);
    Ok(objects.iter().map(ResourceExt::name_any).collect())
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
    fn offers_what_comes_next(#[case] line: &str, #[case] prefix: &str, #[case] offered: &str) {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        let PartialCommand { expected, cluster } = parse(&words, prefix);

        assert!(format!("{expected:?}").contains(offered), "{expected:?}");
        assert_eq!(cluster.namespace.is_some(), line.contains("db"));
    }

    #[rstest]
    #[case("undelete", "croft")]
    #[case("undelete --croft-namespace=storage", "storage")]
    fn looks_for_agents_in_crofts_namespace(#[case] line: &str, #[case] expected: &str) {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        assert_eq!(parse(&words, "").cluster.croft_namespace, expected);
    }
}
