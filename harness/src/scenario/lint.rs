//! Checks that a scenario makes sense, and works out from its verbs what it needs. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::step::{Command, Object, Patience, Pod, Step, Target};
use super::value::{Errno, Name, Size};
use super::{Extra, Scenario};
use crate::api::{CLAIM, items, text};
use crate::cluster::Need;
use crate::disk::{Format, POOL};
use crate::yaml::{Problem, unknown};

const SMALLEST_XFS: u128 = 300 << 20;
const LARGEST_DISK: u128 = 1 << 40;
const LARGEST_WRITE: u128 = 64 << 30;
/// A disk's name is its serial number, for which virtio has this much room.
const LONGEST_DISK_NAME: usize = 20;
const LONGEST_NAME: usize = 40;
const MOST_REPLICAS: u64 = 100;

#[derive(Debug, Default)]
pub struct Requirements {
    pub needs: BTreeSet<Need>,
    /// It disturbs or counts something that other scenarios share.
    pub alone: bool,
}

/// The variable that stands for a node or a volume in scripts and objects.
pub fn variable(prefix: &str, name: &str) -> String {
    format!("{prefix}_{}", name.replace(['-', '.'], "_"))
}

pub fn check(scenario: &Scenario) -> Result<Requirements, Vec<Problem>> {
    let mut lint = Lint { line: 1, ..Lint::default() };
    lint.header(scenario);
    for step in &scenario.steps {
        lint.line = step.line;
        lint.step(step);
    }
    if lint.problems.is_empty() { Ok(lint.requirements) } else { Err(lint.problems) }
}

#[derive(Default)]
struct Lint {
    line: u64,
    /// The names so far, by what they name.
    declared: BTreeMap<String, BTreeSet<String>>,
    requirements: Requirements,
    problems: Vec<Problem>,
}

impl Lint {
    fn header(&mut self, scenario: &Scenario) {
        self.demand(!scenario.steps.is_empty(), "a scenario needs at least one step");
        self.demand(!scenario.nodes.is_empty(), "`nodes` needs at least one node");
        self.requirements.alone = scenario.alone;
        for extra in &scenario.needs {
            self.need(match extra {
                Extra::Quotas => Need::Quotas,
                Extra::Machines => Need::Machines,
            });
        }
        ["local", "local-disks", "local-blocks"].into_iter().for_each(|class| self.declare("class", class));
        self.declare("pool", "default");
        if let Some(values) = &scenario.agent {
            self.install(values);
        }
        for (name, node) in &scenario.nodes {
            self.line = name.line;
            self.introduce("node", name);
            let disks = format!("disk of {}", name.value);
            self.declare(&disks, POOL);
            if node.disk.is_some() || !node.disks.is_empty() || node.kubelet_dir.is_some() {
                self.need(Need::Machines);
            }
            self.absolute(&node.kubelet_dir);
            node.disk.iter().for_each(|size| self.disk_size(size, Format::Xfs));
            for (name, disk) in &node.disks {
                self.line = disk.line;
                self.demand(name != POOL, "`pool` is the default pool's disk: give its size as `disk`");
                self.demand(name.len() <= LONGEST_DISK_NAME, "a disk's name has at most 20 characters");
                self.introduce(&disks, &self.here(name));
                self.disk_size(&disk.size, disk.format);
                self.absolute(&disk.path);
            }
        }
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Class(class) => self.introduce("class", &class.name),
            Step::Claim(claim) => {
                self.known("class", &claim.class);
                self.known("node", &claim.node);
                self.known("claim", &claim.volume_of);
                self.introduce("claim", &claim.name);
                if claim
                    .spec
                    .as_ref()
                    .is_some_and(|spec| spec.contains_key("volumeName") || spec.contains_key("storageClassName"))
                {
                    self.need(Need::Control);
                }
            }
            Step::Pod(pod) => self.pod(pod),
            Step::Write(write) => {
                self.file(&write.pod, &write.claim, &write.path);
                self.demand(write.size.value <= LARGEST_WRITE, "a write is at most 64Gi");
                self.errno(write.fails);
                self.declare("file", file_name(&write.path));
            }
            Step::Verify(verify) => {
                self.file(&verify.pod, &verify.claim, &verify.path);
                self.known("file", [&self.here(file_name(&verify.path))]);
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
                    Some(_) => self.demand(request.merge.is_none(), "give `create` or `merge`, not both"),
                    None => self.target(request.target()),
                }
                request.create.iter().chain(&request.merge).for_each(|object| self.placeholders(object));
            }
            Step::Install(install) => self.install(&install.values),
            Step::Uninstall(_) => self.need(Need::Control),
            Step::KillAgent(on)
            | Step::StopAgent(on)
            | Step::RestartKubelet(on)
            | Step::DeleteNode(on)
            | Step::RegisterNode(on) => self.disturb(&on.node, Need::Control),
            Step::StartAgent(on) => self.disturb(&on.node, Need::Control),
            Step::StopApi(_) | Step::StartApi(_) => self.need(Need::Machines),
            Step::CutNetwork(on)
            | Step::RestoreNetwork(on)
            | Step::Reboot(on)
            | Step::PowerCut(on)
            | Step::PowerOn(on) => {
                self.disturb(&on.node, Need::Machines);
            }
            Step::DetachDisk(on) | Step::AttachDisk(on) | Step::ReplaceDisk(on) => {
                self.disturb(&on.node, Need::Machines);
                self.known(&format!("disk of {}", on.node.value), &on.disk);
            }
            Step::ExpectClaim(it) => {
                self.known("claim", [&it.name]);
                self.known("node", &it.node);
                self.expects(it.patience(), it.phase.is_some() || it.node.is_some() || it.capacity.is_some());
            }
            Step::ExpectPod(it) => {
                self.known("pod", [&it.name]);
                self.known("node", &it.node);
                let checks = [it.phase.is_some(), it.ready.is_some(), it.node.is_some(), it.restarts.is_some()];
                self.expects(it.patience(), checks.contains(&true));
            }
            Step::ExpectVolume(it) => {
                self.known("claim", [&it.claim]);
                let fields = it.phase.is_some() || it.capacity.is_some() || it.reclaim.is_some();
                self.expects(it.patience(), fields || it.exists.is_some() || it.on_disk.is_some());
            }
            Step::ExpectEvent(it) => {
                it.contains.iter().for_each(|text| self.placeholders_in(text));
                self.target(it.target());
                self.expects(it.patience(), it.reason.is_some() || it.contains.is_some() || it.count.is_some());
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
                self.demand(it.value.is_some() != it.absent, "give either `value` or `absent: true`");
                it.labels.values().for_each(|value| self.placeholders_in(value));
                self.expects(it.patience(), true);
            }
            Step::ExpectObject(it) => {
                self.target(it.target());
                self.demand(!it.absent || (it.matches.is_none() && !it.unchanged), "an absent object has no fields");
                self.demand(!it.unchanged || it.lasting.is_some(), "`unchanged` needs `for`");
                it.matches.iter().for_each(|object| self.placeholders(object));
                self.expects(it.patience(), true);
            }
            Step::ExpectOutput(it) => {
                self.demand(it.pod.is_some() != it.node.is_some(), "give either `pod` or `node`");
                self.known("pod", &it.pod);
                self.known("node", &it.node);
                self.requirements.needs.extend(it.node.as_ref().map(|_| Need::Control));
                self.command(it.command());
                self.expects(it.patience(), true);
            }
            Step::ExpectAgent(it) => {
                self.known("node", [&it.node]);
                it.log.iter().for_each(|text| self.placeholders_in(text));
                self.expects(it.patience(), it.ready.is_some() || it.log.is_some());
            }
        }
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
    }

    fn file(&mut self, pod: &Option<Name>, claim: &Option<Name>, path: &String) {
        self.demand(pod.is_some() != claim.is_some(), "give either `pod` or `claim`");
        self.known("pod", pod);
        self.known("claim", claim);
        self.absolute(pod.as_ref().map(|_| path));
        self.demand(path.split('/').all(|part| part != ".."), "a path may not hold `..`");
        self.demand(!file_name(path).is_empty(), "the path must name a file");
    }

    /// An applied object declares the names that it will bring about.
    fn apply(&mut self, object: &Object) {
        self.placeholders(object);
        let object = Value::Object(object.clone());
        let (kind, name) = (text(&object, "/kind"), text(&object, "/metadata/name"));
        let complete = ![text(&object, "/apiVersion"), kind, name].contains(&"");
        self.demand(complete, "an object needs `apiVersion`, `kind` and `metadata.name`");
        if !text(&object, "/metadata/namespace").is_empty() {
            self.need(Need::Control);
        }
        self.declare("object", &format!("{kind}/{name}"));
        match kind {
            "Pod" => self.declare("pod", name),
            "StorageClass" => self.declare("class", name),
            CLAIM => self.declare("claim", name),
            "StatefulSet" => {
                for replica in 0..object["spec"]["replicas"].as_u64().unwrap_or(1).min(MOST_REPLICAS) {
                    self.declare("pod", &format!("{name}-{replica}"));
                    for template in items(&object, "/spec/volumeClaimTemplates") {
                        self.declare("claim", &format!("{}-{name}-{replica}", text(template, "/metadata/name")));
                    }
                }
            }
            _ => {}
        }
    }

    fn install(&mut self, values: &Object) {
        self.need(Need::Control);
        for pool in values.get("pools").map_or(&[][..], |pools| items(pools, "")) {
            self.declare("pool", text(pool, "/name"));
        }
        for class in values.get("storageClasses").map_or(&[][..], |classes| items(classes, "")) {
            self.declare("class", text(class, "/name"));
            self.declare("built-in class", text(class, "/name"));
        }
    }

    fn target(&mut self, target: Target) {
        let Target { pod, claim, volume, class, node, kind, name, namespace } = target;
        let ways = [pod, claim, volume, class, node, name].iter().filter(|way| way.is_some()).count();
        self.demand(
            ways == 1 && kind.is_some() == name.is_some() && (namespace.is_none() || kind.is_some()),
            "name one object: by `pod`, `claim`, `volume`, `class`, `node`, or `kind` and `name`",
        );
        for (what, name) in [("pod", pod), ("claim", claim), ("claim", volume), ("class", class), ("node", node)] {
            self.known(what, name);
        }
        name.iter().for_each(|name| self.placeholders_in(name));
    }

    /// Changing an object that the scenario did not make concerns the whole cluster.
    fn change(&mut self, target: Target) {
        self.target(target);
        let foreign = match target {
            Target { kind: Some(kind), name: Some(name), .. } => !self.has("object", &format!("{kind}/{}", name.value)),
            Target { class: Some(class), .. } => class.value == "local" || self.has("built-in class", class),
            Target { node, .. } => node.is_some(),
        };
        if foreign || target.namespace.is_some() {
            self.need(Need::Control);
        }
    }

    fn command(&mut self, command: Command) {
        self.demand(command.status.is_none() || command.fails.is_none(), "give `status` or `fails`, not both");
        self.errno(command.fails);
        self.placeholders_in(command.run);
    }

    fn errno(&mut self, fails: Option<Errno>) {
        if matches!(fails, Some(Errno::Enospc | Errno::Edquot)) {
            self.need(Need::Quotas);
        }
    }

    fn expects(&mut self, patience: Patience, something: bool) {
        self.demand(something, "this step checks nothing: give it a field to check");
        self.demand(patience.lasting.is_none_or(|span| !span.0.is_zero()), "`for` must be longer than no time");
    }

    fn placeholders(&mut self, object: &Object) {
        self.placeholders_in(&Value::Object(object.clone()).to_string());
    }

    fn placeholders_in(&mut self, text: &str) {
        let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for used in
            text.split('$').skip(1).filter_map(|rest| rest.trim_start_matches(['(', '{']).split(|c| !word(c)).next())
        {
            for (prefix, what) in [("NODE", "node"), ("VOLUME", "claim")] {
                let valid: Vec<_> = self.names(what).map(|name| variable(prefix, name)).collect();
                if used.starts_with(&format!("{prefix}_")) && !valid.iter().any(|name| name == used) {
                    self.demand(false, &unknown("variable", used, valid.iter().map(String::as_str)));
                }
            }
        }
    }

    fn disk_size(&mut self, size: &Size, format: Format) {
        let (smallest, words) = match format {
            Format::Ext4 | Format::Raw => (16 << 20, "a disk is from 16Mi to 1Ti, in whole Mi"),
            _ => (SMALLEST_XFS, "an XFS disk is from 300Mi to 1Ti, in whole Mi"),
        };
        self.demand((smallest..=LARGEST_DISK).contains(&size.value) && size.value.is_multiple_of(1 << 20), words);
    }

    fn absolute<'a>(&mut self, paths: impl IntoIterator<Item = &'a String>) {
        for path in paths {
            let sound = path.starts_with('/') && !path.contains(['\n', '\0']);
            self.demand(sound, &format!("the path `{path}` must start with `/` and be one line"));
        }
    }

    fn disturb(&mut self, node: &Name, need: Need) {
        self.known("node", [node]);
        self.need(need);
    }

    fn need(&mut self, need: Need) {
        self.requirements.needs.insert(need);
        self.requirements.alone |= need != Need::Quotas;
    }

    fn here(&self, name: &str) -> Name {
        Name { value: name.into(), line: self.line }
    }

    fn names(&self, what: &str) -> impl Iterator<Item = &str> {
        self.declared.get(what).into_iter().flatten().map(String::as_str)
    }

    fn has(&self, what: &str, name: &str) -> bool {
        self.declared.get(what).is_some_and(|names| names.contains(name))
    }

    fn declare(&mut self, what: &str, name: &str) {
        self.declared.entry(what.into()).or_default().insert(name.into());
    }

    /// Declares a name of the scenario's own choosing.
    fn introduce(&mut self, what: &str, name: &Name) {
        let sound = (1..=LONGEST_NAME).contains(&name.len())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && name.trim_matches('-') == name.value;
        if !sound {
            let message =
                format!("the name `{}` must be up to {LONGEST_NAME} of a-z, 0-9 and inner dashes", name.value);
            self.problems.push(Problem { line: name.line, message });
        }
        self.declare(what, name);
    }

    fn known<'a>(&mut self, what: &str, names: impl IntoIterator<Item = &'a Name>) {
        for name in names {
            if !self.has(what, name) {
                self.problems.push(Problem { line: name.line, message: unknown(what, name, self.names(what)) });
            }
        }
    }

    fn demand(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.problems.push(Problem { line: self.line, message: otherwise.into() });
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
