//! The mounts and loop devices of a node that no pod accounts for. Pure.

use std::collections::BTreeSet;

use crate::agent::Settings;
use crate::survey::{Backing, Mount, NodeState};

/// What is wrong, and the volume concerned if that is known.
type Stray<'a> = (String, &'a str);

pub struct Attachments<'a> {
    pub node: &'a str,
    pub survey: &'a NodeState,
    /// The UIDs of the pods that exist.
    pub pods: &'a BTreeSet<&'a str>,
}

impl<'a> Attachments<'a> {
    pub fn stray_mounts(&self) -> Vec<Stray<'a>> {
        let stray = |mount: &'a Mount| {
            let volume = self.volume_of(mount);
            let in_pool = self
                .survey
                .pools
                .keys()
                .any(|path| mount.point.starts_with(&format!("{path}/")));
            let unused =
                volume.is_some() && self.pod_at(&mount.point).is_none() && !is_view(&mount.point);
            let message = || {
                format!(
                    "leaked mount on {}: {} at {}",
                    self.node, mount.root, mount.point
                )
            };
            (in_pool || unused).then(|| (message(), volume.unwrap_or_default()))
        };
        self.survey.mounts.iter().filter_map(stray).collect()
    }

    pub fn stray_loops(&self, settings: &Settings) -> Vec<Stray<'a>> {
        let state = format!(
            "/{}/",
            settings.state_dir.rsplit('/').next().unwrap_or_default()
        );
        let (mut strays, mut seen, mut pool_images) =
            (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (device, file) in &self.survey.loops {
            let backing = Backing::of(file);
            let again = !seen.insert(backing);
            let (volume, leaked) = match (backing, raw_device(file)) {
                (Backing::Volume(volume) | Backing::Device(volume), _) if again => {
                    strays.push((
                        format!("attached twice on {}: {file}, again as {device}", self.node),
                        volume,
                    ));
                    continue;
                }
                (Backing::Volume(volume), _) => (
                    volume,
                    !self.is_used(volume) || file.ends_with(" (deleted)"),
                ),
                (Backing::Device(volume), _) => (volume, !self.is_used(volume)),
                // Kubelet holds each pod's device open with one of its own.
                (Backing::Other, Some((volume, pod))) => (volume, !self.pods.contains(pod)),
                (Backing::Other, None) => {
                    let in_pool = self
                        .survey
                        .pools
                        .keys()
                        .any(|path| file.contains(&format!("{path}/")));
                    // An image pool's file may be attached once, while it is mounted.
                    let spare = file.contains(&state)
                        && !(pool_images.insert(file)
                            && self.survey.mounts.iter().any(|mount| is_of(mount, device)));
                    // This is the path of a device whose bind mount has been taken away.
                    ("", in_pool || spare || file == "/")
                }
            };
            if leaked {
                strays.push((
                    format!(
                        "leaked loop device on {}: {device}, backed by {file}",
                        self.node
                    ),
                    volume,
                ));
            }
        }
        strays
    }

    /// The volume that a mount shows: as a directory, as a device, or as the filesystem in its file.
    fn volume_of(&self, mount: &'a Mount) -> Option<&'a str> {
        let directory = mount
            .root
            .split_once("/volumes/")
            .and_then(|(_, rest)| rest.split('/').next());
        let isolated = || match Backing::of(
            self.survey
                .loops
                .iter()
                .find(|(device, _)| is_of(mount, device))?
                .1,
        ) {
            Backing::Volume(volume) => Some(volume),
            _ => None,
        };
        let device = raw_device(&mount.point).map(|(volume, _)| volume);
        isolated()
            .or(directory.filter(|name| name.starts_with("pvc-")))
            .or(device)
    }

    /// The pod that a path of kubelet's is for, if it exists.
    fn pod_at(&self, path: &'a str) -> Option<&'a str> {
        let in_folder = || path.split_once("/pods/")?.1.split('/').next();
        raw_device(path)
            .map(|(_, pod)| pod)
            .or_else(in_folder)
            .filter(|pod| self.pods.contains(pod))
    }

    /// Whether a pod has the volume.
    fn is_used(&self, volume: &str) -> bool {
        self.survey.mounts.iter().any(|mount| {
            self.volume_of(mount) == Some(volume) && self.pod_at(&mount.point).is_some()
        })
    }
}

/// The PV and the pod in either of the paths at which kubelet has a CSI block volume.
fn raw_device(path: &str) -> Option<(&str, &str)> {
    let rest = path
        .trim_end_matches(" (deleted)")
        .split_once("/kubernetes.io/csi/volumeDevices/")?
        .1;
    match rest.split('/').collect::<Vec<_>>()[..] {
        ["publish", volume, pod] | [volume, "dev", pod] => Some((volume, pod)),
        _ => None,
    }
}

/// Whether the mount is of the filesystem on this loop device.
fn is_of(mount: &Mount, device: &str) -> bool {
    mount.source == format!("/dev/{device}") || mount.device == device.replace("loop", "7:")
}

/// A container runtime's own copy of a pod's mounts, which goes with the container.
fn is_view(point: &str) -> bool {
    point.starts_with("/run/") && point.contains("/rootfs/")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// The pod `p` has the block volume `pvc-b`, read-only, and the isolated volume `pvc-i`.
    const IN_USE: &str = "@pool /pool\n@mounts
1 1 0:5 /loop1 DEVICES/publish/pvc-b/p rw - devtmpfs dev rw
2 1 0:5 /loop1 DEVICES/pvc-b/dev/p rw - devtmpfs dev rw
3 1 7:3 / /k/pods/p/volumes/kubernetes.io~csi/pvc-i/mount rw - xfs /elsewhere rw
@loops
/sys/block/loop0/loop/backing_file:/pool/volumes/pvc-b/image
/sys/block/loop1/loop/backing_file:/run/croft/volumes/pvc-b/loop0
/sys/block/loop2/loop/backing_file:DEVICES/pvc-b/dev/p
/sys/block/loop3/loop/backing_file:/volumes/pvc-i/image";

    /// The start of each message, with its volume.
    fn strays(planted: &str, pod: &str) -> Vec<String> {
        let report = format!("{IN_USE}\n{planted}\n@end\n")
            .replace("DEVICES", "/k/plugins/kubernetes.io/csi/volumeDevices");
        let attachments = Attachments {
            node: "n",
            survey: &NodeState::parse(&report).unwrap(),
            pods: &[pod].into(),
        };
        let settings = Settings {
            kubelet_dir: "/k".into(),
            state_dir: "/state".into(),
            pools: Vec::new(),
        };
        let strays = attachments
            .stray_mounts()
            .into_iter()
            .chain(attachments.stray_loops(&settings));
        strays
            .map(|(message, volume)| format!("{} {volume}", message.split_once(" on ").unwrap().0))
            .collect()
    }

    #[test]
    fn everything_is_a_leak_only_once_its_pod_is_gone() {
        assert_eq!(strays("", "p"), [""; 0]);
        let mounts = ["b", "b", "i"].map(|volume| format!("leaked mount pvc-{volume}"));
        let loops = ["b", "b", "b", "i"].map(|volume| format!("leaked loop device pvc-{volume}"));
        assert_eq!(strays("", "another"), [&mounts[..], &loops].concat());
    }

    #[rstest]
    #[case("/volumes/pvc-b/image", "attached twice pvc-b")]
    #[case("/pool/volumes/pvc-x/image", "leaked loop device pvc-x")]
    #[case("/volumes/pvc-x/image (deleted)", "leaked loop device pvc-x")]
    #[case("/run/croft/volumes/pvc-b/loop0", "attached twice pvc-b")]
    #[case("DEVICES/pvc-b/dev/gone (deleted)", "leaked loop device pvc-b")]
    #[case("/", "leaked loop device ")]
    fn one_loop_device_too_many_is_found(#[case] file: &str, #[case] expected: &str) {
        assert_eq!(
            strays(&format!("/sys/block/loop9/loop/backing_file:{file}"), "p"),
            [expected]
        );
    }
}
