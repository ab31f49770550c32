//! Finds the mounts and loop devices on a node that no pod accounts for. No I/O.

use std::collections::BTreeSet;

use super::finding::Finding;
use crate::agent::Settings;
use crate::node_state::{Backing, Mount, NodeState};

/// What the kernel appends to the path of a file that has been unlinked.
const DELETED_SUFFIX: &str = " (deleted)";

/// A node's mounts and loop devices, and the pods that can account for them.
pub struct Attachments<'a> {
    pub node: &'a str,
    pub state: &'a NodeState,
    /// The UIDs of all pods that exist.
    pub pod_uids: &'a BTreeSet<&'a str>,
}

impl<'a> Attachments<'a> {
    /// Finds the mounts inside a pool, and the mounts of volumes that belong to no existing pod.
    pub fn leaked_mounts(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for mount in &self.state.mounts {
            let Mount {
                root, mount_point, ..
            } = mount;
            let volume = self.mounted_volume(mount);
            let inside_pool = self
                .pool_prefixes()
                .any(|prefix| mount_point.starts_with(&prefix))
                && !self.state.pools.contains_key(mount_point);
            let unused = volume.is_some()
                && !self.belongs_to_existing_pod(mount_point)
                && !is_in_container_rootfs(mount_point);

            if inside_pool || unused {
                let message = format!("leaked mount on {}: {root} at {mount_point}", self.node);
                findings.push(Finding::for_volume(volume.unwrap_or_default(), message));
            }
        }
        findings
    }

    /// Finds the loop devices that nothing uses, and the volumes that are attached twice.
    pub fn leaked_loop_devices(&self, settings: &Settings) -> Vec<Finding> {
        let node = self.node;
        let mut findings = Vec::new();
        let mut seen_backings = BTreeSet::new();
        let mut seen_paths = BTreeSet::new();

        for (device, path) in &self.state.loops {
            let backing = Backing::of(path);
            let is_first_for_backing = seen_backings.insert(backing);
            let is_first_for_path = seen_paths.insert(path);
            let leak = |volume: &str| {
                let message = format!("leaked loop device on {node}: {device}, backed by {path}");
                Finding::for_volume(volume, message)
            };

            match (backing, BlockVolumePath::parse(path)) {
                (Backing::Volume(volume) | Backing::Device(volume), _) if !is_first_for_backing => {
                    let message = format!("attached twice on {node}: {path}, again as {device}");
                    findings.push(Finding::for_volume(volume, message));
                }
                (Backing::Volume(volume), _) => {
                    if !self.is_used_by_pod(volume) || path.ends_with(DELETED_SUFFIX) {
                        findings.push(leak(volume));
                    }
                }
                (Backing::Device(volume), _) => {
                    if !self.is_used_by_pod(volume) {
                        findings.push(leak(volume));
                    }
                }
                // Kubelet holds each pod's block volume open with a loop device of its own.
                (Backing::Other, Some(block)) => {
                    if !self.pod_uids.contains(block.pod_uid) {
                        findings.push(leak(block.volume));
                    }
                }
                (Backing::Other, None) => {
                    let inside_pool = self.pool_prefixes().any(|prefix| path.contains(&prefix));
                    // An image pool's file may be attached once, and only while it is mounted.
                    let unused_pool_image = is_in_state_dir(path, settings)
                        && (!is_first_for_path || !self.is_mounted(device));
                    // The kernel reports `/` for a device file whose bind mount has been removed.
                    let bind_mount_removed = path == "/";

                    if inside_pool || unused_pool_image || bind_mount_removed {
                        findings.push(leak(""));
                    }
                }
            }
        }
        findings
    }

    /// Returns the path of each pool, with a trailing slash.
    fn pool_prefixes(&self) -> impl Iterator<Item = String> {
        self.state.pools.keys().map(|path| format!("{path}/"))
    }

    /// Returns the name of the volume that `mount` exposes, whatever its kind.
    fn mounted_volume(&self, mount: &'a Mount) -> Option<&'a str> {
        if let Some(volume) = self.mounted_isolated_volume(mount) {
            return Some(volume);
        }
        if let Some(volume) = mounted_directory_volume(mount) {
            return Some(volume);
        }
        BlockVolumePath::parse(&mount.mount_point).map(|block| block.volume)
    }

    /// Returns the name of the volume whose backing file holds the mounted filesystem.
    fn mounted_isolated_volume(&self, mount: &Mount) -> Option<&'a str> {
        let mut loops = self.state.loops.iter();
        let (_, path) = loops.find(|(device, _)| is_mount_of_device(mount, device))?;
        match Backing::of(path) {
            Backing::Volume(volume) => Some(volume),
            Backing::Device(_) | Backing::Other => None,
        }
    }

    /// Returns true if `path` is one of kubelet's paths for a pod, and that pod exists.
    fn belongs_to_existing_pod(&self, path: &str) -> bool {
        let pod_uid = match BlockVolumePath::parse(path) {
            Some(block) => Some(block.pod_uid),
            None => component_after(path, "/pods/"),
        };
        pod_uid.is_some_and(|uid| self.pod_uids.contains(uid))
    }

    /// Returns true if `volume` is mounted for a pod that exists.
    fn is_used_by_pod(&self, volume: &str) -> bool {
        self.state.mounts.iter().any(|mount| {
            self.mounted_volume(mount) == Some(volume)
                && self.belongs_to_existing_pod(&mount.mount_point)
        })
    }

    /// Returns true if the filesystem on the named loop device is mounted.
    fn is_mounted(&self, device: &str) -> bool {
        let mounts = &self.state.mounts;
        mounts.iter().any(|mount| is_mount_of_device(mount, device))
    }
}

/// The names in a path at which kubelet keeps a CSI block volume for a pod.
struct BlockVolumePath<'a> {
    /// The name of the PV.
    volume: &'a str,
    pod_uid: &'a str,
}

impl<'a> BlockVolumePath<'a> {
    /// Parses either of kubelet's two paths: `publish/PV/POD` and `PV/dev/POD`.
    fn parse(path: &'a str) -> Option<Self> {
        let path = path.trim_end_matches(DELETED_SUFFIX);
        let (_, relative) = path.split_once("/kubernetes.io/csi/volumeDevices/")?;
        let components: Vec<_> = relative.split('/').collect();
        match components[..] {
            ["publish", volume, pod_uid] | [volume, "dev", pod_uid] => {
                Some(Self { volume, pod_uid })
            }
            _ => None,
        }
    }
}

/// Returns the name of the volume whose directory is the source of a bind mount.
fn mounted_directory_volume(mount: &Mount) -> Option<&str> {
    component_after(&mount.root, "/volumes/").filter(|name| name.starts_with("pvc-"))
}

/// Returns the component of `path` that follows the first occurrence of `marker`.
fn component_after<'a>(path: &'a str, marker: &str) -> Option<&'a str> {
    let (_, rest) = path.split_once(marker)?;
    rest.split('/').next()
}

/// Returns true if a backing file is in the agent's state directory. Only the directory's last
/// component is compared, since the kernel reports the path as the agent's container saw it.
fn is_in_state_dir(path: &str, settings: &Settings) -> bool {
    let Some(state_dir) = &settings.state_dir else {
        return false;
    };
    let dir_name = state_dir.rsplit('/').next().unwrap_or_default();
    path.contains(&format!("/{dir_name}/"))
}

/// Returns true if `mount` is of the filesystem on the named loop device, such as `loop3`.
fn is_mount_of_device(mount: &Mount, device: &str) -> bool {
    // Loop devices have the major number 7.
    let device_number = device.replace("loop", "7:");
    mount.source == format!("/dev/{device}") || mount.device == device_number
}

/// Returns true for the container runtime's own copy of a pod's mount, which is removed together
/// with the container.
fn is_in_container_rootfs(mount_point: &str) -> bool {
    mount_point.starts_with("/run/") && mount_point.contains("/rootfs/")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// The report of a node on which the pod `p` uses the block volume `pvc-b`, read-only, and the
    /// isolated volume `pvc-i`. `DEVICES` stands for kubelet's directory of CSI block volumes.
    const REPORT: &str = "\
@pool /pool
@mounts
1 1 0:5 /loop1 DEVICES/publish/pvc-b/p rw - devtmpfs dev rw
2 1 0:5 /loop1 DEVICES/pvc-b/dev/p rw - devtmpfs dev rw
3 1 7:3 / /k/pods/p/volumes/kubernetes.io~csi/pvc-i/mount rw - xfs /elsewhere rw
@loops
/sys/block/loop0/loop/backing_file:/pool/volumes/pvc-b/image
/sys/block/loop1/loop/backing_file:/run/croft/volumes/pvc-b/loop0
/sys/block/loop2/loop/backing_file:DEVICES/pvc-b/dev/p
/sys/block/loop3/loop/backing_file:/volumes/pvc-i/image";

    /// Returns the start of each finding's message, followed by its volume. The node's report is
    /// [`REPORT`] and `extra_line`, and `existing_pod` is the only pod.
    fn leaks(extra_line: &str, existing_pod: &str) -> Vec<String> {
        let report = format!("{REPORT}\n{extra_line}\n@end\n")
            .replace("DEVICES", "/k/plugins/kubernetes.io/csi/volumeDevices");
        let attachments = Attachments {
            node: "n",
            state: &NodeState::parse(&report).unwrap(),
            pod_uids: &[existing_pod].into(),
        };
        let settings = Settings {
            kubelet_dir: "/k".into(),
            state_dir: Some("/state".into()),
            pools: Vec::new(),
        };

        let mut findings = attachments.leaked_mounts();
        findings.extend(attachments.leaked_loop_devices(&settings));
        let summarize = |finding: &Finding| {
            let (problem, _) = finding.message.split_once(" on ").unwrap();
            format!("{problem} {}", finding.volume)
        };
        findings.iter().map(summarize).collect()
    }

    #[test]
    fn mounts_and_loop_devices_are_leaks_only_once_their_pod_is_gone() {
        assert_eq!(leaks("", "p"), Vec::<String>::new());

        let expected = [
            "leaked mount pvc-b",
            "leaked mount pvc-b",
            "leaked mount pvc-i",
            "leaked loop device pvc-b",
            "leaked loop device pvc-b",
            "leaked loop device pvc-b",
            "leaked loop device pvc-i",
        ];
        assert_eq!(leaks("", "another"), expected);
    }

    #[rstest]
    #[case("/volumes/pvc-b/image", "attached twice pvc-b")]
    #[case("/pool/volumes/pvc-x/image", "leaked loop device pvc-x")]
    #[case("/volumes/pvc-x/image (deleted)", "leaked loop device pvc-x")]
    #[case("/run/croft/volumes/pvc-b/loop0", "attached twice pvc-b")]
    #[case("DEVICES/pvc-b/dev/gone (deleted)", "leaked loop device pvc-b")]
    #[case("/", "leaked loop device ")]
    fn an_extra_loop_device_is_found(#[case] backing_path: &str, #[case] expected: &str) {
        let extra_line = format!("/sys/block/loop9/loop/backing_file:{backing_path}");
        assert_eq!(leaks(&extra_line, "p"), [expected]);
    }
}
