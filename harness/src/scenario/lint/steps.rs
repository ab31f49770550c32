//! What each verb declares, refers to and needs.

use serde_json::Value;

use super::Lint;
use crate::api::{CLAIM, items, text};
use crate::cluster::Need;
use crate::scenario::step::{Call, Command, Object, Patience, Pod, Step, Target};
use crate::scenario::value::{Errno, Name};

const LARGEST_WRITE: u128 = 64 << 30;
const MOST_REPLICAS: u64 = 100;

impl Lint {
    pub(super) fn step(&mut self, step: &Step) {
        match step {
            Step::Class(class) => self.introduce("class", &class.name),
            Step::Claim(claim) => {
                self.known("class", &claim.class);
                self.known("node", &claim.node);
                self.known("claim", claim.volume_of.iter().chain(&claim.from));
                self.demand(
                    claim.volume_of.is_none() || claim.from.is_none(),
                    "give `from` or `volume-of`, not both",
                );
                self.introduce("claim", &claim.name);
                if claim.block {
                    self.declare("block claim", &claim.name);
                }
                if claim.spec.as_ref().is_some_and(|spec| {
                    spec.contains_key("volumeName") || spec.contains_key("storageClassName")
                }) {
                    self.need(Need::Control);
                }
            }
            Step::Pod(pod) => self.pod(pod),
            Step::Write(write) => {
                self.file(&write.pod, &write.claim, &write.path);
                self.demand(write.size.value <= LARGEST_WRITE, "a write is at most 64Gi");
                self.errno(write.fails);
                write
                    .path
                    .iter()
                    .for_each(|path| self.declare("file", file_name(path)));
            }
            Step::Verify(verify) => {
                self.file(&verify.pod, &verify.claim, &verify.path);
                self.known(
                    "file",
                    &verify.path.as_ref().map(|path| self.here(file_name(path))),
                );
            }
            Step::Resize(resize) => self.known("claim", [&resize.claim]),
            Step::Delete(delete) => self.change(delete.target()),
            Step::Patch(patch) => {
                self.change(patch.target());
                self.placeholders(&patch.merge);
            }
            Step::Apply(object) => self.apply(object),
            Step::Exec(exec) => {
                self.known("pod", [&exec.pod]);
                self.command(exec.command());
            }
            Step::OnNode(on) => {
                self.disturb(&on.node, Need::Control);
                self.command(on.command());
            }
            Step::AsAgent(request) => {
                self.known("node", [&request.on]);
                self.requirements.needs.insert(Need::Control);
                match &request.create {
                    Some(_) => self.demand(
                        request.merge.is_none(),
                        "give `create` or `merge`, not both",
                    ),
                    None => self.target(request.target()),
                }
                request
                    .create
                    .iter()
                    .chain(&request.merge)
                    .for_each(|object| self.placeholders(object));
            }
            Step::Install(install) => self.install(&install.values),
            Step::Uninstall(_) => self.need(Need::Control),
            Step::Croft(croft) => {
                self.call(croft.call());
                if let Some(cue) = &croft.interrupt_at {
                    self.demand(
                        croft.status.is_none(),
                        "give `status` or `interrupt-at`, not both",
                    );
                    self.words(cue);
                }
            }
            Step::CsiSanity(on) => {
                self.disturb(&on.node, Need::Control);
                self.requirements.csi_sanity = true;
            }
            Step::ArmCrash(arm) => {
                self.disturb(&arm.node, Need::Control);
                self.demand(
                    is_point(&arm.point),
                    "a crash point's name is made of letters, digits, `-`, `_` and `.`",
                );
                self.declare(&armed(&arm.node), &arm.point);
                self.requirements.crash_points = true;
            }
            Step::KillAgent(kill) => {
                self.disturb(&kill.node, Need::Control);
                self.known(&armed(&kill.node), &kill.at);
            }
            Step::PowerCut(cut) => {
                self.disturb(&cut.node, Need::Machines);
                self.known(&armed(&cut.node), &cut.at);
            }
            Step::StopAgent(on)
            | Step::RestartKubelet(on)
            | Step::DeleteNode(on)
            | Step::RegisterNode(on) => self.disturb(&on.node, Need::Control),
            Step::StartAgent(on) => self.disturb(&on.node, Need::Control),
            Step::StopApi(_) | Step::StartApi(_) | Step::WipeEtcd(_) => self.need(Need::Machines),
            Step::CutNetwork(on)
            | Step::RestoreNetwork(on)
            | Step::Reboot(on)
            | Step::PowerOn(on) => {
                self.disturb(&on.node, Need::Machines);
            }
            Step::AttachDisk(on) => {
                let owner = on.from.as_ref().unwrap_or(&on.node);
                self.disturb(&on.node, Need::Machines);
                self.known("node", &on.from);
                self.demand(
                    on.from.is_none() || owner.value != on.node.value,
                    "`from` must be another node",
                );
                self.known(&format!("disk of {}", owner.value), &on.disk);
            }
            Step::DetachDisk(on) | Step::ReplaceDisk(on) => {
                self.disturb(&on.node, Need::Machines);
                self.known(&format!("disk of {}", on.node.value), &on.disk);
            }
            Step::ExpectClaim(it) => {
                self.known("claim", [&it.name]);
                self.known("node", &it.node);
                self.expects(
                    it.patience(),
                    it.phase.is_some() || it.node.is_some() || it.capacity.is_some(),
                );
            }
            Step::ExpectPod(it) => {
                self.known("pod", [&it.name]);
                self.known("node", &it.node);
                let checks = [
                    it.phase.is_some(),
                    it.ready.is_some(),
                    it.node.is_some(),
                    it.restarts.is_some(),
                ];
                self.expects(it.patience(), checks.contains(&true));
            }
            Step::ExpectVolume(it) => {
                self.known("claim", [&it.claim]);
                let fields = it.phase.is_some() || it.capacity.is_some() || it.reclaim.is_some();
                self.expects(
                    it.patience(),
                    fields || it.exists.is_some() || it.on_disk.is_some() || it.loops.is_some(),
                );
            }
            Step::ExpectEvent(it) => {
                it.contains
                    .iter()
                    .for_each(|text| self.placeholders_in(text));
                self.target(it.target());
                self.expects(
                    it.patience(),
                    it.reason.is_some() || it.contains.is_some() || it.count.is_some(),
                );
            }
            Step::ExpectQuota(it) => {
                self.known("claim", [&it.claim]);
                self.need(Need::Quotas);
                let checks = [&it.limit, &it.used, &it.inode_limit, &it.inodes];
                self.expects(it.patience(), checks.iter().any(|check| check.is_some()));
            }
            Step::ExpectPool(it) => {
                self.known("node", [&it.node]);
                self.known("pool", &it.pool);
                self.requirements.alone = true;
                it.promised.iter().for_each(|_| self.need(Need::Quotas));
                self.expects(it.patience(), it.volumes.is_some() || it.promised.is_some());
            }
            Step::ExpectMetric(it) => {
                self.known("node", [&it.node]);
                self.known("claim", &it.claim);
                self.demand(
                    it.value.is_some() != it.absent,
                    "give either `value` or `absent: true`",
                );
                it.labels
                    .values()
                    .for_each(|value| self.placeholders_in(value));
                self.expects(it.patience(), true);
            }
            Step::ExpectObject(it) => {
                self.target(it.target());
                self.demand(
                    !it.absent || (it.matches.is_none() && !it.unchanged),
                    "an absent object has no fields",
                );
                self.demand(
                    !it.unchanged || it.lasting.is_some(),
                    "`unchanged` needs `for`",
                );
                it.matches
                    .iter()
                    .for_each(|object| self.placeholders(object));
                self.expects(it.patience(), true);
            }
            Step::ExpectObjects(it) => {
                self.placeholders(&it.matches);
                self.expects(it.patience(), true);
            }
            Step::ExpectOutput(it) => {
                self.demand(
                    it.pod.is_some() != it.node.is_some(),
                    "give either `pod` or `node`",
                );
                self.known("pod", &it.pod);
                self.known("node", &it.node);
                self.requirements
                    .needs
                    .extend(it.node.as_ref().map(|_| Need::Control));
                self.command(it.command());
                self.expects(it.patience(), true);
            }
            Step::ExpectAgent(it) => {
                self.known("node", [&it.node]);
                it.log.iter().for_each(|text| self.placeholders_in(text));
                self.expects(it.patience(), it.ready.is_some() || it.log.is_some());
            }
            Step::ExpectCroft(it) => {
                self.call(it.call());
                self.expects(it.patience(), true);
            }
        }
    }

    /// The plugin sees the whole cluster, and can change it.
    fn call(&mut self, call: Call) {
        self.need(Need::Control);
        self.requirements.plugin = true;
        call.args.iter().for_each(|arg| self.placeholders_in(arg));
        self.placeholders_in(call.input);
        call.contains
            .0
            .iter()
            .chain(&call.lacks.0)
            .for_each(|text| self.words(text));
    }

    fn words(&mut self, text: &str) {
        self.demand(!text.is_empty(), "an empty text is in every output");
        self.placeholders_in(text);
    }

    fn pod(&mut self, pod: &Pod) {
        self.known("node", &pod.node);
        self.introduce("pod", &pod.name);
        for (path, mount) in &pod.mounts {
            self.absolute([path]);
            let mount = mount.mount();
            match mount.ephemeral {
                Some(_) => self.declare("claim", &format!("{}-{}", pod.name.value, mount.claim)),
                None => self.known("claim", [&self.here(&mount.claim)]),
            }
        }
        for (path, device) in &pod.devices {
            self.absolute([path]);
            self.known("claim", [&self.here(&device.device().claim)]);
            // It may have been written to under another path, or with none.
            self.declare("file", file_name(path));
        }
    }

    fn file(&mut self, pod: &Option<Name>, claim: &Option<Name>, path: &Option<String>) {
        self.demand(
            pod.is_some() != claim.is_some(),
            "give either `pod` or `claim`",
        );
        self.known("pod", pod);
        self.known("claim", claim);
        let Some(path) = path else {
            let block = claim
                .as_ref()
                .is_some_and(|claim| self.has("block claim", claim));
            return self.demand(
                block,
                "give a `path`: only a claim with `block: true` takes none",
            );
        };
        self.absolute(pod.as_ref().map(|_| path));
        self.demand(
            path.split('/').all(|part| part != ".."),
            "a path may not hold `..`",
        );
        self.demand(!file_name(path).is_empty(), "the path must name a file");
    }

    /// An applied object declares the names that it will bring about.
    fn apply(&mut self, object: &Object) {
        self.placeholders(object);
        let object = Value::Object(object.clone());
        let (kind, name) = (text(&object, "/kind"), text(&object, "/metadata/name"));
        let complete = ![text(&object, "/apiVersion"), kind, name].contains(&"");
        self.demand(
            complete,
            "an object needs `apiVersion`, `kind` and `metadata.name`",
        );
        if !text(&object, "/metadata/namespace").is_empty() {
            self.need(Need::Control);
        }
        self.declare("object", &format!("{kind}/{name}"));
        match kind {
            "Pod" => self.declare("pod", name),
            "StorageClass" => self.declare("class", name),
            CLAIM => self.declare("claim", name),
            "StatefulSet" => {
                for replica in 0..object["spec"]["replicas"]
                    .as_u64()
                    .unwrap_or(1)
                    .min(MOST_REPLICAS)
                {
                    self.declare("pod", &format!("{name}-{replica}"));
                    for template in items(&object, "/spec/volumeClaimTemplates") {
                        self.declare(
                            "claim",
                            &format!("{}-{name}-{replica}", text(template, "/metadata/name")),
                        );
                    }
                }
            }
            _ => {}
        }
    }

    fn target(&mut self, target: Target) {
        let Target {
            pod,
            claim,
            volume,
            class,
            node,
            kind,
            name,
            namespace,
        } = target;
        let ways = [pod, claim, volume, class, node, name]
            .iter()
            .filter(|way| way.is_some())
            .count();
        self.demand(
            ways == 1
                && kind.is_some() == name.is_some()
                && (namespace.is_none() || kind.is_some()),
            "name one object: by `pod`, `claim`, `volume`, `class`, `node`, or `kind` and `name`",
        );
        for (what, name) in [
            ("pod", pod),
            ("claim", claim),
            ("claim", volume),
            ("class", class),
            ("node", node),
        ] {
            self.known(what, name);
        }
        name.iter().for_each(|name| self.placeholders_in(name));
    }

    /// Changing an object that the scenario did not make concerns the whole cluster.
    fn change(&mut self, target: Target) {
        self.target(target);
        let foreign = match target {
            Target {
                kind: Some(kind),
                name: Some(name),
                ..
            } => !self.has("object", &format!("{kind}/{}", name.value)),
            Target {
                class: Some(class), ..
            } => class.value == "local" || self.has("built-in class", class),
            Target { node, .. } => node.is_some(),
        };
        if foreign || target.namespace.is_some() {
            self.need(Need::Control);
        }
    }

    fn command(&mut self, command: Command) {
        self.demand(
            command.status.is_none() || command.fails.is_none(),
            "give `status` or `fails`, not both",
        );
        self.errno(command.fails);
        self.placeholders_in(command.run);
    }

    fn errno(&mut self, fails: Option<Errno>) {
        if matches!(fails, Some(Errno::Enospc | Errno::Edquot)) {
            self.need(Need::Quotas);
        }
    }

    fn expects(&mut self, patience: Patience, something: bool) {
        self.demand(
            something,
            "this step checks nothing: give it a field to check",
        );
        self.demand(
            patience.lasting.is_none_or(|span| !span.0.is_zero()),
            "`for` must be longer than no time",
        );
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn armed(node: &str) -> String {
    format!("armed crash point of {node}")
}

/// A crash point's name becomes that of a file.
pub fn is_point(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
