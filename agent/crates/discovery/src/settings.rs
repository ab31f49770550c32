//! Reads the static provisioner's ConfigMap, mounted as a directory with one file for each key.

mod raw_class;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use croft_model::{duration, pattern};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, Toleration};
use serde::de::DeserializeOwned;
use serde_saphyr::UserMessageFormatter;

use self::raw_class::RawClass;
use crate::cleaner::Cleaner;

/// The text of each key of the ConfigMap.
pub type Files = BTreeMap<String, String>;

const DEFAULT_CLEANER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_ACCESS_MODE: &str = "ReadWriteOnce";

const ACCESS_MODES: [&str; 4] = [
    "ReadWriteOnce",
    "ReadWriteOncePod",
    "ReadOnlyMany",
    "ReadWriteMany",
];

/// Discovery's configuration. Each field's comment starts with its key in the ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// `storageClassMap`: the classes, in the order of their names.
    pub classes: Vec<Class>,
    /// `nodeLabelsForPV`: the labels of the Node that are copied to new PVs.
    pub node_labels: Vec<String>,
    /// `labelsForPV`: fixed labels for new PVs, which take precedence over the Node's.
    pub labels: BTreeMap<String, String>,
    /// `useJobForCleaning`: whether Jobs clean devices and run commands.
    pub jobs: bool,
    /// `jobTolerations`: the tolerations of those Jobs' pods.
    pub job_tolerations: Vec<Toleration>,
    /// `cleanerTimeout`: when a command or a Job is stopped, and a built-in cleaner is reported.
    pub cleaner_timeout: Duration,
    /// `useNodeNameOnly`: whether a PV's `provisioned-by` annotation leaves out the Node's UID.
    pub node_name_only: bool,
    /// `setPVOwnerRef`: whether the Node owns new PVs, so that they are deleted with it.
    pub owner_reference: bool,
    /// `useAlphaAPI`: whether new PVs also get the obsolete node affinity annotation.
    pub alpha_annotation: bool,
    /// `provisionerNotReadyNodeTaintKey`: the start-up taint to remove, if
    /// `removeNodeNotReadyTaint` is set.
    pub taint: Option<String>,
    /// Messages for the log, about keys that are unknown, obsolete or unsafe.
    pub warnings: Vec<String>,
}

/// The settings for one StorageClass's disks.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    /// The StorageClass's name.
    pub name: String,
    /// `hostDir`: the discovery directory on the host.
    pub host_dir: PathBuf,
    /// `mountDir`: the same directory in the agent's container.
    pub mount_dir: PathBuf,
    /// The cleaner that `command` selects.
    pub cleaner: Cleaner,
    /// `blockCleanerCommand`, as it was written. It is empty for the default cleaner.
    pub command: Vec<String>,
    /// Whether `volumeMode` is Block, which takes devices only.
    pub block: bool,
    /// `fsType`: the filesystem that kubelet formats a device with.
    pub fs_type: Option<String>,
    /// `namePattern`: comma-separated globs for the entries to publish.
    pub pattern: String,
    /// `selector`: more node selector terms for the PVs, any of which admits a node.
    pub selector: Vec<NodeSelectorTerm>,
    /// `accessMode`: the PVs' access mode.
    pub access_mode: String,
}

/// The two keys about the start-up taint, which are checked together.
#[derive(Default)]
struct RawTaint {
    remove: bool,
    key: String,
}

/// Reads the keys of the ConfigMap that is mounted at `dir`, all from one version of it.
pub fn read(dir: &Path) -> Result<Files> {
    let version_dir = current_version_dir(dir);
    let entries =
        fs::read_dir(&version_dir).with_context(|| format!("cannot list {}", dir.display()))?;

    let mut files = Files::new();
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        let key = entry.file_name().to_string_lossy().into_owned();
        if key.starts_with("..") || path.is_dir() {
            continue;
        }
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {key}"))?;
        files.insert(key, text);
    }

    ensure!(
        current_version_dir(dir) == version_dir,
        "it changed while it was being read"
    );
    ensure!(!files.is_empty(), "the ConfigMap is missing or has no keys");
    Ok(files)
}

/// Returns the target of `..data`, the link that kubelet switches to update a mounted ConfigMap.
/// Where there is no such link, returns `dir` itself.
fn current_version_dir(dir: &Path) -> PathBuf {
    let target = dir.join("..data").canonicalize();
    target.unwrap_or_else(|_| dir.into())
}

/// Returns the names of the classes with `acceptFormatted`, which the released [`Class`] has no
/// field for.
pub(crate) fn classes_accepting_formatted(files: &Files) -> Result<BTreeSet<String>> {
    let text = files.get("storageClassMap").map_or("", String::as_str);
    let mut classes: BTreeMap<String, Option<RawClass>> = parse_yaml(text)?;
    classes.retain(|_, raw| raw.as_ref().and_then(|raw| raw.accept_formatted) == Some(true));
    Ok(classes.into_keys().collect())
}

impl Settings {
    /// Parses and validates the ConfigMap. An empty key counts as absent.
    pub fn parse(files: &Files) -> Result<Self> {
        let mut settings = Self {
            cleaner_timeout: DEFAULT_CLEANER_TIMEOUT,
            ..Self::default()
        };
        let mut taint = RawTaint::default();
        for (key, text) in files {
            settings
                .parse_key(key, text, &mut taint)
                .with_context(|| key.clone())?;
        }

        if taint.remove {
            ensure!(
                !taint.key.is_empty(),
                "removeNodeNotReadyTaint needs provisionerNotReadyNodeTaintKey"
            );
            settings.taint = Some(taint.key);
        }
        if settings.alpha_annotation {
            let warning =
                "useAlphaAPI is obsolete: PVs get its annotation beside the real affinity";
            settings.warnings.push(warning.into());
        }
        Ok(settings)
    }

    /// Returns true if the StorageClass of this name is configured.
    pub fn has_class(&self, name: &str) -> bool {
        self.classes.iter().any(|class| class.name == name)
    }

    fn parse_key(&mut self, key: &str, text: &str, taint: &mut RawTaint) -> Result<()> {
        match key {
            "storageClassMap" => self.parse_classes(text)?,
            "nodeLabelsForPV" => self.node_labels = parse_yaml(text)?,
            "labelsForPV" => self.labels = parse_yaml(text)?,
            "useJobForCleaning" => self.jobs = parse_bool(text)?,
            "jobTolerations" => self.job_tolerations = parse_yaml(text)?,
            "useNodeNameOnly" => self.node_name_only = parse_bool(text)?,
            "setPVOwnerRef" => self.owner_reference = parse_bool(text)?,
            "useAlphaAPI" => self.alpha_annotation = parse_bool(text)?,
            "removeNodeNotReadyTaint" => taint.remove = parse_bool(text)?,
            "provisionerNotReadyNodeTaintKey" => taint.key = parse_yaml(text)?,
            "minResyncPeriod" => {
                // The value is only validated: a pass every second is sooner than any resync.
                parse_duration(text)?;
            }
            "cleanerTimeout" => {
                let timeout = parse_duration(text)?;
                if !timeout.is_zero() {
                    self.cleaner_timeout = timeout;
                }
            }
            _ => {
                let warning = format!("the key {key} is unknown, and ignored");
                self.warnings.push(warning);
            }
        }
        Ok(())
    }

    fn parse_classes(&mut self, text: &str) -> Result<()> {
        let classes: BTreeMap<String, Option<RawClass>> = parse_yaml(text)?;
        for (name, raw) in classes {
            let raw = raw.unwrap_or_default();
            for key in &raw.unknown_keys {
                let warning = format!("class {name}: the key {key} is unknown, and ignored");
                self.warnings.push(warning);
            }

            let class = Class::new(&name, raw).with_context(|| format!("class {name}"))?;
            if matches!(class.cleaner, Cleaner::Signatures | Cleaner::Discard) {
                let script = &class.command[0];
                self.warnings.push(format!(
                    "class {name}: {script} can leave a tenant's data readable; \
                     drop blockCleanerCommand to zero devices"
                ));
            }
            self.classes.push(class);
        }
        Ok(())
    }
}

impl Class {
    /// Validates a class, and fills in its defaults.
    fn new(name: &str, raw: RawClass) -> Result<Self> {
        if let Some(command) = &raw.block_cleaner_command {
            ensure!(!command.is_empty(), "blockCleanerCommand is an empty list");
        }
        let command = raw.block_cleaner_command.unwrap_or_default();

        let access_mode = non_empty(raw.access_mode).unwrap_or(DEFAULT_ACCESS_MODE.into());
        ensure!(
            ACCESS_MODES.contains(&access_mode.as_str()),
            "accessMode is {access_mode}; use one of {ACCESS_MODES:?}"
        );

        let pattern = non_empty(raw.name_pattern).unwrap_or("*".into());
        ensure!(
            pattern::is_valid(&pattern),
            "namePattern {pattern} is malformed"
        );

        let host_dir = parse_dir("hostDir", raw.host_dir)?;
        let mount_dir = parse_dir("mountDir", raw.mount_dir)?;
        let cleaner = Cleaner::parse(&command)?;
        let block = match non_empty(raw.volume_mode).as_deref() {
            None | Some("Filesystem") => false,
            Some("Block") => true,
            Some(other) => bail!("volumeMode is {other}; use Filesystem or Block"),
        };

        Ok(Self {
            name: name.into(),
            host_dir,
            mount_dir,
            cleaner,
            command,
            block,
            fs_type: non_empty(raw.fs_type),
            pattern,
            selector: raw.selector.unwrap_or_default(),
            access_mode,
        })
    }
}

fn non_empty(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty())
}

/// Validates the directory under `key`, and drops its repeated and trailing slashes.
fn parse_dir(key: &str, value: Option<String>) -> Result<PathBuf> {
    let value = non_empty(value).with_context(|| format!("{key} is missing"))?;
    let path = Path::new(&value);
    let has_parent_dir = path.components().any(|part| part == Component::ParentDir);
    ensure!(
        path.is_absolute() && !has_parent_dir,
        "{key} must be an absolute path without .."
    );
    Ok(path.components().collect())
}

/// Parses YAML that may start with a byte order mark. An empty document gives the default value.
fn parse_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    let value: Option<T> = serde_saphyr::from_str(text)
        .map_err(|error| anyhow!(error.render_with_formatter(&UserMessageFormatter)))?;
    Ok(value.unwrap_or_default())
}

/// Parses a boolean in any spelling of YAML 1.1, quoted or not.
fn parse_bool(text: &str) -> Result<bool> {
    let word: String = parse_yaml(text)?;
    match word.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" | "" => Ok(false),
        other => bail!("{other:?} is neither true nor false"),
    }
}

fn parse_duration(text: &str) -> Result<Duration> {
    let text: String = parse_yaml(text)?;
    // An empty key counts as absent.
    if text.is_empty() {
        return Ok(Duration::ZERO);
    }
    duration::parse(&text)
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::proptest;
    use rstest::rstest;

    use super::*;

    /// Parses a ConfigMap that has one key.
    fn parse(key: &str, text: &str) -> Result<Settings> {
        Settings::parse(&[(key.into(), text.into())].into())
    }

    #[rstest]
    #[case("yes", true)]
    #[case("\"yes\"\r\n", true)]
    #[case("\u{feff}True\n", true)]
    #[case("off # for now", false)]
    #[case("", false)]
    fn booleans_read_as_people_write_them(#[case] text: &str, #[case] expected: bool) {
        assert_eq!(parse("useJobForCleaning", text).unwrap().jobs, expected);
    }

    #[rstest]
    #[case::block_style(
        "a:\n  hostDir: /h\n  mountDir: /m\n  blockCleanerCommand:\n  - /scripts/shred.sh\n  - 2\n"
    )]
    #[case::written_on_windows(
        "\u{feff}  a:\r\n    hostDir: /h/\r\n    mountDir: //m/\r\n    \
         blockCleanerCommand: [/scripts/shred.sh, '2']"
    )]
    #[case::flow_style_with_empty_values(
        "a: {hostDir: /h, mountDir: /m, fsType: '', volumeMode: , \
         blockCleanerCommand: [/scripts/shred.sh, 2]}"
    )]
    fn spellings_of_a_class_read_the_same(#[case] text: &str) {
        let settings = parse("storageClassMap", text).unwrap();
        assert!(settings.warnings.is_empty());

        let class = &settings.classes[0];
        assert_eq!(class.host_dir.to_str(), Some("/h"));
        assert_eq!(class.mount_dir.to_str(), Some("/m"));
        assert!(!class.block);
        assert_eq!(class.fs_type, None);
        let shred = Cleaner::Overwrite {
            random: 2,
            zeros: 1,
        };
        assert_eq!(class.cleaner, shred);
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
    fn an_error_names_the_class(#[case] fields: &str, #[case] expected: &str) {
        let error = parse("storageClassMap", &format!("fast: {{{fields}}}")).unwrap_err();
        let message = format!("{error:#}");
        let expected = format!("class fast: {expected}");
        assert!(message.contains(&expected), "{message}");
    }

    #[rstest]
    #[case("colour", "red", "colour is unknown")]
    #[case("useAlphaAPI", "true", "obsolete")]
    #[case(
        "storageClassMap",
        "a: {hostDir: /h, mountDir: /m, filesystem: xfs}",
        "filesystem is unknown"
    )]
    #[case(
        "storageClassMap",
        "a: {hostDir: /h, mountDir: /m, blockCleanerCommand: [/scripts/quick_reset.sh]}",
        "data"
    )]
    fn unknown_obsolete_and_unsafe_settings_get_a_warning(
        #[case] key: &str,
        #[case] text: &str,
        #[case] expected: &str,
    ) {
        let settings = parse(key, text).unwrap();
        assert!(settings.warnings[0].contains(expected));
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
        let defaults = Settings::parse(&Files::new()).unwrap();
        assert_eq!(parse(key, text).unwrap(), defaults);
    }

    #[test]
    fn the_keys_of_a_class_are_read_in_any_case() {
        let text = "a: {HostDir: /h, mountdir: /m, NamePattern: 'nvme*', volumemode: Block}";
        let settings = parse("storageClassMap", text).unwrap();
        assert!(settings.warnings.is_empty());
        assert_eq!(settings.classes[0].pattern, "nvme*");
        assert!(settings.classes[0].block);
    }

    #[rstest]
    #[case::class("a: {hostDir: /h}\na: {hostDir: /i}", "duplicate mapping key `a`")]
    #[case::key_in_two_cases("a: {hostDir: /h, HostDir: /i}", "HostDir is given twice")]
    fn a_repetition_is_refused_in_the_users_words(#[case] text: &str, #[case] expected: &str) {
        let message = format!("{:#}", parse("storageClassMap", text).unwrap_err());
        assert!(message.contains(expected), "{message}");
        assert!(!message.contains("DuplicateKeyPolicy"), "{message}");
    }

    #[test]
    fn label_values_keep_their_spelling() {
        let settings = parse("labelsForPV", "a: 1.10\nb: no\nc: 007").unwrap();
        let values: Vec<_> = settings.labels.values().collect();
        assert_eq!(values, ["1.10", "no", "007"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_text_makes_a_class_without_directories(text in "[a:{}\\[\\], \n'µ-]{0,24}") {
            if let Ok(settings) = parse("storageClassMap", &text) {
                assert!(settings.classes.is_empty());
            }
        }
    }
}
