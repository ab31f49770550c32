//! Finds the cgroups of pods, freezes and thaws them, and limits their I/O. Only cgroup v2 is
//! supported.

mod io_control;

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use linux_raw_sys::general::CGROUP2_SUPER_MAGIC;
use uuid::Uuid;

use crate::dir::optional;

/// How many levels below the root a pod's cgroup may be. kubelet uses up to three, and its setting
/// `cgroupRoot` adds more.
const MAX_POD_DEPTH: usize = 8;

static ROOT: OnceLock<PathBuf> = OnceLock::new();

/// A cgroup, by the path of its directory.
#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Returns the cgroup below which the pods are.
    pub fn root() -> Self {
        Self(ROOT.get_or_init(|| "/sys/fs/cgroup".into()).clone())
    }

    /// Makes this the [`root`](Self::root), unless that has been used already.
    pub fn make_root(&self) {
        ROOT.get_or_init(|| self.0.clone());
    }

    /// Returns true if this is a directory of cgroup v2.
    pub fn is_v2(&self) -> bool {
        let stats = rustix::fs::statfs(&self.0);
        stats.is_ok_and(|stats| u32::try_from(stats.f_type) == Ok(CGROUP2_SUPER_MAGIC))
    }

    /// Searches below this cgroup for that of a pod.
    pub fn find_pod(&self, uid: Uuid) -> io::Result<Option<Self>> {
        self.find(|cgroup| pod_of(&cgroup.0) == Some(uid))
    }

    /// Returns the cgroup of each pod below this one, by the pod's UID.
    pub fn pods(&self) -> io::Result<BTreeMap<Uuid, Self>> {
        let mut pods = BTreeMap::new();
        self.find(|cgroup| {
            pods.extend(pod_of(&cgroup.0).map(|uid| (uid, cgroup.clone())));
            false
        })?;
        Ok(pods)
    }

    /// Searches below this cgroup for the one that holds all pods. kubelet's driver `cgroupfs` names
    /// it `kubepods`, and `systemd` gives it a name that ends in `kubepods.slice`.
    pub fn find_parent_of_pods(&self) -> io::Result<Option<Self>> {
        self.find(|cgroup| {
            let name = cgroup.0.file_name().unwrap_or_default().to_string_lossy();
            // After a change of kubelet's driver, the other's cgroup is still there, and is empty.
            (name == "kubepods" || name.ends_with("kubepods.slice"))
                && cgroup.has_event("populated 1").unwrap_or(false)
        })
    }

    /// Returns the highest cgroup below this one that `is_wanted`. It never looks inside a pod's
    /// cgroup, where the pod may have chosen the names.
    fn find(&self, mut is_wanted: impl FnMut(&Self) -> bool) -> io::Result<Option<Self>> {
        let mut queue = VecDeque::from([(self.clone(), 1)]);
        while let Some((cgroup, depth)) = queue.pop_front() {
            for child in cgroup.children()? {
                if is_wanted(&child) {
                    return Ok(Some(child));
                }
                if pod_of(&child.0).is_none() && depth < MAX_POD_DEPTH {
                    queue.push_back((child, depth + 1));
                }
            }
        }
        Ok(None)
    }

    /// Lists the cgroups directly below this one. A cgroup that is gone has none.
    pub fn children(&self) -> io::Result<Vec<Self>> {
        let mut children = Vec::new();
        for entry in optional(fs::read_dir(&self.0))?.into_iter().flatten() {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                children.push(Self(entry.path()));
            }
        }
        Ok(children)
    }

    /// Lists the processes in this cgroup and below it. A cgroup that is gone has none.
    pub fn processes(&self) -> io::Result<Vec<u32>> {
        let mut processes = Vec::new();
        let mut unread = vec![self.clone()];
        while let Some(cgroup) = unread.pop() {
            // A cgroup of threads cannot be read. Its parent lists their processes.
            let listed = fs::read_to_string(cgroup.0.join("cgroup.procs")).unwrap_or_default();
            processes.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
            unread.extend(cgroup.children()?);
        }
        Ok(processes)
    }

    /// Asks the kernel to stop every process in the cgroup and below it. That takes a moment.
    pub fn freeze(&self) -> io::Result<()> {
        self.write("cgroup.freeze", "1")
    }

    /// Lets the processes run again. Succeeds if the cgroup is gone.
    pub fn thaw(&self) -> io::Result<()> {
        optional(self.write("cgroup.freeze", "0"))?;
        Ok(())
    }

    /// Returns true if someone has asked for this cgroup to be frozen.
    pub fn is_freeze_requested(&self) -> io::Result<bool> {
        Ok(fs::read_to_string(self.0.join("cgroup.freeze"))?.trim() == "1")
    }

    /// Returns true once every process has stopped. None is then inside a system call.
    pub fn is_frozen(&self) -> io::Result<bool> {
        self.has_event("frozen 1")
    }

    fn has_event(&self, event: &str) -> io::Result<bool> {
        let events = fs::read_to_string(self.0.join("cgroup.events"))?;
        Ok(events.lines().any(|line| line == event))
    }

    /// Moves a process into this cgroup.
    pub fn admit(&self, pid: u32) -> io::Result<()> {
        self.write("cgroup.procs", &pid.to_string())
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        let mut file = fs::File::options().write(true).open(self.0.join(file))?;
        file.write_all(value.as_bytes())
    }
}

/// Returns the UID of the pod that a cgroup is named for. kubelet's driver `cgroupfs` names it
/// `pod<UID>`, and `systemd` names it `...-pod<UID>.slice`, with underscores in the UID.
fn pod_of(cgroup: &Path) -> Option<Uuid> {
    let name = cgroup.file_name()?.to_str()?;
    let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
    uid.replace('_', "-").parse().ok()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const UID: &str = "0b7f3c1e-0000-4000-8000-000000000001";

    #[rstest]
    #[case::guaranteed("kubepods/pod{-}", true)]
    #[case::burstable("kubepods/burstable/pod{-}", true)]
    #[case::systemd(
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{_}.slice",
        true
    )]
    #[case::another_root(
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{_}.slice",
        true
    )]
    #[case::inside_another_pod("kubepods/pod0b7f3c1e-0000-4000-8000-000000000002/pod{-}", false)]
    #[case::inside_a_static_pod("kubepods/pod0b7f3c1e000040008000000000000002/pod{-}", false)]
    #[case::the_mark_of_a_pause("croft-paused-{-}", false)]
    fn a_pod_is_found_under_kubelets_names(#[case] path: &str, #[case] is_found: bool) {
        let root = tempfile::tempdir().unwrap();
        let path = path
            .replace("{-}", UID)
            .replace("{_}", &UID.replace('-', "_"));
        let cgroup = root.path().join(path);
        fs::create_dir_all(&cgroup).unwrap();

        let found = Cgroup(root.path().into()).find_pod(UID.parse().unwrap());

        assert_eq!(found.unwrap(), is_found.then_some(Cgroup(cgroup)));
    }

    #[rstest]
    #[case::cgroupfs("kubepods", "burstable")]
    #[case::systemd("kubepods.slice", "kubepods-burstable.slice")]
    #[case::another_root(
        "kubelet.slice/kubelet-kubepods.slice",
        "kubelet-kubepods-burstable.slice"
    )]
    fn the_parent_of_all_pods_is_found_unless_it_is_empty(
        #[case] parent: &str,
        #[case] child: &str,
    ) {
        let root = tempfile::tempdir().unwrap();
        let parent = root.path().join(parent);
        fs::create_dir_all(parent.join(child)).unwrap();
        let find_with = |events: &str| {
            fs::write(parent.join("cgroup.events"), events).unwrap();
            Cgroup(root.path().into()).find_parent_of_pods().unwrap()
        };

        assert_eq!(find_with("populated 0\n"), None);
        assert_eq!(find_with("populated 1\n"), Some(Cgroup(parent.clone())));
    }
}
