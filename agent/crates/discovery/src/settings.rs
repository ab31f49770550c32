//! The static provisioner's ConfigMap, mounted as a folder with one file for each key.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, Toleration};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{cleaner::Cleaner, pattern};
use croft_model::duration;

pub type Files = BTreeMap<String, String>;

const CLASS_KEYS: [&str; 8] = [
    "hostDir",
    "mountDir",
    "blockCleanerCommand",
    "volumeMode",
    "fsType",
    "namePattern",
    "selector",
    "accessMode",
];
const ACCESS_MODES: [&str; 4] = [
    "ReadWriteOnce",
    "ReadWriteOncePod",
    "ReadOnlyMany",
    "ReadWriteMany",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub classes: Vec<Class>,
    pub node_labels: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub jobs: bool,
    pub job_tolerations: Vec<Toleration>,
    pub cleaner_timeout: Duration,
    pub node_name_only: bool,
    pub owner_reference: bool,
    pub alpha_annotation: bool,
    /// The start-up taint to remove.
    pub taint: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    pub host_dir: PathBuf,
    pub mount_dir: PathBuf,
    pub cleaner: Cleaner,
    /// The cleaner as it was spelled: empty for the default.
    pub command: Vec<String>,
    pub block: bool,
    pub fs_type: Option<String>,
    pub pattern: String,
    pub selector: Vec<NodeSelectorTerm>,
    pub access_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    host_dir: Option<String>,
    mount_dir: Option<String>,
    block_cleaner_command: Option<Vec<String>>,
    volume_mode: Option<String>,
    fs_type: Option<String>,
    name_pattern: Option<String>,
    selector: Option<Vec<NodeSelectorTerm>>,
    access_mode: Option<String>,
}

/// Reads through `..data` where there is one, so that all keys come from one version of the ConfigMap.
pub fn read(folder: &Path) -> Result<Files> {
    let version = || {
        folder
            .join("..data")
            .canonicalize()
            .unwrap_or_else(|_| folder.into())
    };
    let (source, mut files) = (version(), Files::new());
    for entry in
        fs::read_dir(&source).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let entry = entry?;
        let key = entry.file_name().to_string_lossy().into_owned();
        if !key.starts_with("..") && !entry.path().is_dir() {
            let text =
                fs::read_to_string(entry.path()).with_context(|| format!("cannot read {key}"))?;
            files.insert(key, text);
        }
    }
    ensure!(version() == source, "it changed while it was being read");
    ensure!(!files.is_empty(), "the ConfigMap is missing or has no keys");
    Ok(files)
}

impl Settings {
    pub fn parse(files: &Files) -> Result<Self> {
        let mut settings = Self {
            cleaner_timeout: Duration::from_secs(24 * 3600),
            ..Self::default()
        };
        let (mut remove_taint, mut taint) = (false, String::new());
        for (key, text) in files {
            let mut take = || {
                match key.as_str() {
                    "storageClassMap" => settings.take_classes(text)?,
                    "nodeLabelsForPV" => settings.node_labels = yaml(text)?,
                    "labelsForPV" => settings.labels = yaml(text)?,
                    "useJobForCleaning" => settings.jobs = flag(text)?,
                    "jobTolerations" => settings.job_tolerations = yaml(text)?,
                    "useNodeNameOnly" => settings.node_name_only = flag(text)?,
                    "setPVOwnerRef" => settings.owner_reference = flag(text)?,
                    "useAlphaAPI" => settings.alpha_annotation = flag(text)?,
                    "removeNodeNotReadyTaint" => remove_taint = flag(text)?,
                    "provisionerNotReadyNodeTaintKey" => taint = yaml(text)?,
                    // Everything is looked at every second, which is sooner than any resync.
                    "minResyncPeriod" => drop(duration::parse(&yaml::<String>(text)?)?),
                    "cleanerTimeout" => match duration::parse(&yaml::<String>(text)?)? {
                        Duration::ZERO => {}
                        timeout => settings.cleaner_timeout = timeout,
                    },
                    _ => settings
                        .warnings
                        .push(format!("the key {key} is unknown, and ignored")),
                }
                anyhow::Ok(())
            };
            take().with_context(|| key.clone())?;
        }
        ensure!(
            !remove_taint || !taint.is_empty(),
            "removeNodeNotReadyTaint needs provisionerNotReadyNodeTaintKey"
        );
        settings.taint = remove_taint.then_some(taint);
        if settings.alpha_annotation {
            settings.warnings.push(
                "useAlphaAPI is obsolete: PVs get its annotation beside the real affinity".into(),
            );
        }
        Ok(settings)
    }

    pub fn has_class(&self, name: &str) -> bool {
        self.classes.iter().any(|class| class.name == name)
    }

    fn take_classes(&mut self, text: &str) -> Result<()> {
        for (name, keys) in yaml::<BTreeMap<String, Option<BTreeMap<String, IgnoredAny>>>>(text)? {
            let unknown = keys
                .unwrap_or_default()
                .into_keys()
                .filter(|key| !CLASS_KEYS.contains(&key.as_str()));
            self.warnings.extend(
                unknown.map(|key| format!("class {name}: the key {key} is unknown, and ignored")),
            );
        }
        for (name, written) in yaml::<BTreeMap<String, Option<Written>>>(text)? {
            let class = Class::new(&name, written.unwrap_or_default())
                .with_context(|| format!("class {name}"))?;
            if matches!(class.cleaner, Cleaner::Signatures | Cleaner::Discard) {
                self.warnings.push(format!(
                    "class {name}: {} can leave a tenant's data readable; drop blockCleanerCommand to zero devices",
                    class.command[0]
                ));
            }
            self.classes.push(class);
        }
        Ok(())
    }
}

impl Class {
    fn new(name: &str, written: Written) -> Result<Self> {
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let folder = |key: &str, value| {
            let path = PathBuf::from(given(value).with_context(|| format!("{key} is missing"))?);
            let plain =
                path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
            ensure!(plain, "{key} must be an absolute path without ..");
            Ok(path.components().collect())
        };
        ensure!(
            written.block_cleaner_command != Some(Vec::new()),
            "blockCleanerCommand is an empty list"
        );
        let command = written.block_cleaner_command.unwrap_or_default();
        let access_mode = given(written.access_mode).unwrap_or(ACCESS_MODES[0].into());
        ensure!(
            ACCESS_MODES.contains(&&*access_mode),
            "accessMode is {access_mode}; use one of {ACCESS_MODES:?}"
        );
        let pattern = given(written.name_pattern).unwrap_or("*".into());
        ensure!(
            pattern::is_valid(&pattern),
            "namePattern {pattern} is malformed"
        );
        Ok(Self {
            name: name.into(),
            host_dir: folder("hostDir", written.host_dir)?,
            mount_dir: folder("mountDir", written.mount_dir)?,
            cleaner: Cleaner::parse(&command)?,
            block: match given(written.volume_mode).as_deref() {
                None | Some("Filesystem") => false,
                Some("Block") => true,
                Some(other) => bail!("volumeMode is {other}; use Filesystem or Block"),
            },
            fs_type: given(written.fs_type),
            selector: written.selector.unwrap_or_default(),
            command,
            pattern,
            access_mode,
        })
    }
}

fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    let value: Option<T> = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| anyhow!("{error}"))?;
    Ok(value.unwrap_or_default())
}

fn flag(text: &str) -> Result<bool> {
    match yaml::<String>(text)?.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" | "" => Ok(false),
        other => bail!("{other:?} is neither true nor false"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rstest::rstest;

    use super::*;

    fn parse(key: &str, text: &str) -> Result<Settings> {
        Settings::parse(&[(key.into(), text.into())].into())
    }

    #[rstest]
    #[case("yes", true)]
    #[case("\"yes\"\r\n", true)]
    #[case("\u{feff}True\n", true)]
    #[case("off # for now", false)]
    #[case("", false)]
    fn flags_read_as_people_write_them(#[case] text: &str, #[case] expected: bool) {
        assert_eq!(parse("useJobForCleaning", text).unwrap().jobs, expected);
    }

    #[rstest]
    #[case(
        "a:\n  hostDir: /h\n  mountDir: /m\n  blockCleanerCommand:\n  - /scripts/shred.sh\n  - 2\n"
    )]
    #[case(
        "\u{feff}  a:\r\n    hostDir: /h/\r\n    mountDir: //m/\r\n    blockCleanerCommand: [/scripts/shred.sh, '2']"
    )]
    #[case(
        "a: {hostDir: /h, mountDir: /m, fsType: '', volumeMode: , blockCleanerCommand: [/scripts/shred.sh, 2]}"
    )]
    fn spellings_of_a_class_read_the_same(#[case] text: &str) {
        let Settings {
            classes, warnings, ..
        } = parse("storageClassMap", text).unwrap();
        let Class {
            host_dir,
            mount_dir,
            cleaner,
            block,
            fs_type,
            ..
        } = &classes[0];
        assert_eq!(
            (host_dir.to_str(), mount_dir.to_str(), block, fs_type),
            (Some("/h"), Some("/m"), &false, &None)
        );
        assert_eq!(
            (cleaner, warnings.len()),
            (
                &Cleaner::Overwrite {
                    random: 2,
                    zeros: 1
                },
                0
            )
        );
    }

    #[rstest]
    #[case("mountDir: /m", "hostDir is missing")]
    #[case("hostDir: /h", "mountDir is missing")]
    #[case("hostDir: h, mountDir: /m", "hostDir must be an absolute")]
    #[case(
        "hostDir: /h, mountDir: /m, blockCleanerCommand: []",
        "blockCleanerCommand is an empty list"
    )]
    #[case(
        "hostDir: /h, mountDir: /m, blockCleanerCommand: [/scripts/dd_zero.sh, 0]",
        "/scripts/dd_zero.sh takes"
    )]
    #[case("hostDir: /h, mountDir: /m, volumeMode: block", "volumeMode is block")]
    #[case("hostDir: /h, mountDir: /m, namePattern: '[a'", "namePattern")]
    fn an_error_names_the_class(#[case] fields: &str, #[case] words: &str) {
        let error = format!(
            "{:#}",
            parse("storageClassMap", &format!("fast: {{{fields}}}")).unwrap_err()
        );
        assert!(error.contains(&format!("class fast: {words}")), "{error}");
    }

    #[rstest]
    #[case("colour", "red", "colour is unknown")]
    #[case("useAlphaAPI", "true", "obsolete")]
    #[case(
        "storageClassMap",
        "a: {hostDir: /h, mountDir: /m, fstype: xfs}",
        "fstype is unknown"
    )]
    #[case(
        "storageClassMap",
        "a: {hostDir: /h, mountDir: /m, blockCleanerCommand: [/scripts/quick_reset.sh]}",
        "data"
    )]
    fn doubtful_settings_get_a_warning(#[case] key: &str, #[case] text: &str, #[case] words: &str) {
        assert!(parse(key, text).unwrap().warnings[0].contains(words));
    }

    #[rstest]
    fn an_empty_key_is_an_absent_one(
        #[values(
            "storageClassMap",
            "labelsForPV",
            "jobTolerations",
            "minResyncPeriod",
            "cleanerTimeout"
        )]
        key: &str,
        #[values("", "\r\n", "# nothing\n")] text: &str,
    ) {
        assert_eq!(
            parse(key, text).unwrap(),
            Settings::parse(&Files::new()).unwrap()
        );
    }

    #[test]
    fn label_values_keep_their_spelling() {
        let labels = parse("labelsForPV", "a: 1.10\nb: no\nc: 007")
            .unwrap()
            .labels;
        assert_eq!(Vec::from_iter(labels.values()), ["1.10", "no", "007"]);
    }

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        #[test]
        fn no_text_makes_a_class_without_folders(text in "[a:{}\\[\\], \n'µ-]{0,24}") {
            assert!(!parse("storageClassMap", &text).is_ok_and(|settings| !settings.classes.is_empty()));
        }
    }
}
