//! Lints the action verbs, which declare most of a scenario's names.

use serde_json::Value;

use super::Linter;
use super::names::NameKind;
use crate::api::{PVC, SNAPSHOT, SNAPSHOT_API, items, text};
use crate::cluster::Capability;
use crate::scenario::step::{
    AsAgent, Claim, Class, CsiSanity, Exec, Object, OnNode, Patch, Pod, Resize, StorageSuites,
    Verify, Write,
};
use crate::scenario::value::Name;

const MAX_WRITE_BYTES: u128 = 64 << 30;
/// The linter declares the pods and PVCs of at most this many replicas of a StatefulSet.
const MAX_REPLICAS: u64 = 100;

impl Linter {
    pub(super) fn check_class(&mut self, class: &Class) {
        self.validate_and_declare(NameKind::Class, &class.name);
    }

    pub(super) fn check_claim(&mut self, claim: &Claim) {
        self.check_declared_if_set(NameKind::Class, &claim.class);
        self.check_declared_if_set(NameKind::Node, &claim.node);
        self.check_declared_if_set(NameKind::Claim, &claim.volume_of);
        self.check_declared_if_set(NameKind::Claim, &claim.from);
        self.check_declared_if_set(NameKind::Snapshot, &claim.restore);
        if claim.restore.is_some() && (claim.from.is_some() || claim.volume_of.is_some()) {
            self.report("`restore` goes with neither `from` nor `volume-of`");
        }
        if claim.volume_of.is_some() && claim.from.is_some() {
            self.report("give `from` or `volume-of`, not both");
        }

        self.validate_and_declare(NameKind::Claim, &claim.name);
        if claim.block {
            self.declare(NameKind::BlockClaim, &claim.name);
        }

        if let Some(spec) = &claim.spec {
            self.check_variables_in_object(spec);
        }

        // With either field, the PVC can bind a PV that the scenario did not create.
        if let Some(spec) = &claim.spec
            && (spec.contains_key("volumeName") || spec.contains_key("storageClassName"))
        {
            self.require(Capability::Control);
        }
    }

    pub(super) fn check_pod(&mut self, pod: &Pod) {
        self.check_declared_if_set(NameKind::Node, &pod.node);
        self.validate_and_declare(NameKind::Pod, &pod.name);

        for (path, mount) in &pod.mounts {
            self.check_absolute_path(path);
            let mount = mount.mount();
            if mount.ephemeral.is_some() {
                let claim = format!("{}-{}", pod.name.value, mount.claim);
                self.declare(NameKind::Claim, &claim);
            } else {
                let claim = self.name_on_current_line(&mount.claim);
                self.check_declared(NameKind::Claim, &claim);
            }
        }

        for (path, device) in &pod.devices {
            self.check_absolute_path(path);
            let claim = self.name_on_current_line(&device.device().claim);
            self.check_declared(NameKind::Claim, &claim);

            // Let `verify` read this device with no `write` to its path: the volume may have been
            // written under another path, or from the node with none.
            self.declare(NameKind::File, file_name(path));
        }
    }

    pub(super) fn check_write(&mut self, write: &Write) {
        self.check_data_location(&write.pod, &write.claim, &write.path);
        if write.size.value > MAX_WRITE_BYTES {
            self.report("a write is at most 64Gi");
        }
        self.require_quotas_if_out_of_space(write.fails);
        if let Some(path) = &write.path {
            self.declare(NameKind::File, file_name(path));
        }
    }

    pub(super) fn check_verify(&mut self, verify: &Verify) {
        self.check_data_location(&verify.pod, &verify.claim, &verify.path);
        if let Some(path) = &verify.path {
            let file = self.name_on_current_line(file_name(path));
            self.check_declared(NameKind::File, &file);
        }
    }

    /// Checks the fields that say where a `write` or a `verify` finds its data.
    fn check_data_location(
        &mut self,
        pod: &Option<Name>,
        claim: &Option<Name>,
        path: &Option<String>,
    ) {
        if pod.is_some() == claim.is_some() {
            self.report("give either `pod` or `claim`");
        }
        self.check_declared_if_set(NameKind::Pod, pod);
        self.check_declared_if_set(NameKind::Claim, claim);

        let Some(path) = path else {
            let is_block_claim = claim
                .as_ref()
                .is_some_and(|claim| self.is_declared(NameKind::BlockClaim, claim));
            if !is_block_claim {
                self.report("give a `path`: only a claim with `block: true` takes none");
            }
            return;
        };

        if pod.is_some() {
            self.check_absolute_path(path);
        }
        if path.split('/').any(|component| component == "..") {
            self.report("a path may not hold `..`");
        }
        if file_name(path).is_empty() {
            self.report("the path must name a file");
        }
    }

    pub(super) fn check_resize(&mut self, resize: &Resize) {
        self.check_declared(NameKind::Claim, &resize.claim);
    }

    /// Checks an applied object, and declares its name and the names of the objects it leads to.
    pub(super) fn check_apply(&mut self, object: &Object) {
        self.check_variables_in_object(object);

        let object = Value::Object(object.clone());
        let api_version = text(&object, "/apiVersion");
        let kind = text(&object, "/kind");
        let name = text(&object, "/metadata/name");
        if api_version.is_empty() || kind.is_empty() || name.is_empty() {
            self.report("an object needs `apiVersion`, `kind` and `metadata.name`");
        }
        if !text(&object, "/metadata/namespace").is_empty() {
            self.require(Capability::Control);
        }

        if api_version == SNAPSHOT_API {
            self.require_snapshots();
        }
        self.declare(NameKind::Object, &format!("{kind}/{name}"));
        match kind {
            "Pod" => self.declare(NameKind::Pod, name),
            "StorageClass" => self.declare(NameKind::Class, name),
            PVC => self.declare(NameKind::Claim, name),
            SNAPSHOT => self.declare(NameKind::Snapshot, name),
            "Event" => self.declare(NameKind::Reason, text(&object, "/reason")),
            "StatefulSet" => self.declare_replicas(name, &object),
            _ => {}
        }
    }

    /// Declares the pods and PVCs that Kubernetes will create for the StatefulSet `name`.
    fn declare_replicas(&mut self, name: &str, stateful_set: &Value) {
        let replicas = stateful_set["spec"]["replicas"].as_u64().unwrap_or(1);

        for ordinal in 0..replicas.min(MAX_REPLICAS) {
            let pod = format!("{name}-{ordinal}");
            self.declare(NameKind::Pod, &pod);

            for template in items(stateful_set, "/spec/volumeClaimTemplates") {
                let template_name = text(template, "/metadata/name");
                self.declare(NameKind::Claim, &format!("{template_name}-{pod}"));
            }
        }
    }

    pub(super) fn check_patch(&mut self, patch: &Patch) {
        self.check_modified_target(patch.target());
        self.check_variables_in_object(&patch.merge);
    }

    pub(super) fn check_exec(&mut self, exec: &Exec) {
        self.check_declared(NameKind::Pod, &exec.pod);
        self.check_script(exec.command());
    }

    pub(super) fn check_on_node(&mut self, on_node: &OnNode) {
        self.require_on_node(&on_node.node, Capability::Control);
        self.check_script(on_node.command());
        if let Some(undo) = &on_node.undo {
            self.check_script_variables(undo);
        }
    }

    pub(super) fn check_as_agent(&mut self, request: &AsAgent) {
        self.check_declared(NameKind::Node, &request.on);
        // The request is a dry run, so it cannot affect other scenarios.
        self.require_shared(Capability::Control);

        if let Some(object) = &request.create {
            if request.merge.is_some() {
                self.report("give `create` or `merge`, not both");
            }
            self.check_variables_in_object(object);
        } else {
            self.check_target(request.target());
        }
        if let Some(reason) = &request.denied {
            self.check_not_empty(reason);
        }
        if let Some(patch) = &request.merge {
            self.check_variables_in_object(patch);
        }
    }

    pub(super) fn check_csi_sanity(&mut self, sanity: &CsiSanity) {
        self.require_on_node(&sanity.node, Capability::Control);
        self.requirements.csi_sanity = true;
    }

    pub(super) fn check_storage_suites(&mut self, suites: &StorageSuites) {
        self.require(Capability::Control);
        self.requirements.e2e_test = true;

        if suites.names.0.is_empty() {
            self.report("`names` must name a suite");
        }
        for text in suites.names.0.iter().chain(&suites.except.0) {
            self.check_not_empty(text);
        }
    }

    /// Records an installation of the chart, and declares the pools and StorageClasses in `values`.
    pub(super) fn record_install(&mut self, values: &Object) {
        self.require(Capability::Control);

        let values = Value::Object(values.clone());
        for pool in items(&values, "/pools") {
            self.declare(NameKind::Pool, text(pool, "/name"));
        }
        for class in items(&values, "/storageClasses") {
            let name = text(class, "/name");
            self.declare(NameKind::Class, name);
            self.declare(NameKind::BuiltInClass, name);
        }
    }
}

/// Returns the last component of `path`, which is empty if `path` ends with a slash.
fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
