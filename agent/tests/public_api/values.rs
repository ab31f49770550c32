//! Pins the types and values of constants, and the outputs that other programs rely on.

use std::fmt::Debug;

use croft_agent::{
    config, crash,
    csi::{proto, registration_proto},
    device, names, pool, provisioner,
    quantity::Bytes,
    release,
    volume::{
        self,
        Mode::{self, Block, Directory, Image},
    },
};
use serde_json::{Value, json};
use tonic::server::NamedService;

/// Each crash point in order: its name, whether it follows a write, and its kinds of volume.
const CRASH_POINTS: &[(&str, bool, &[Mode])] = &[
    ("create-admitted", false, &[Directory]),
    ("create-record-staged", true, &[Directory]),
    ("create-record-written", true, &[Directory]),
    ("create-limit-set", true, &[Directory]),
    ("create-directory-made", true, &[Directory]),
    ("create-directory-tagged", true, &[Directory]),
    ("create-directory-synced", true, &[Directory]),
    ("create-file-made", true, &[Block]),
    ("create-file-formatted", true, &[Image]),
    ("create-file-allocated", true, &[Block]),
    ("create-root-owned", true, &[Image]),
    ("create-completion-staged", true, &[Directory]),
    ("create-record-completed", true, &[Directory]),
    ("create-pv-created", false, &[Directory]),
    ("create-pv-uid-staged", true, &[Directory]),
    ("create-pv-recorded", true, &[Directory]),
    ("expand-announced", false, &[Directory]),
    ("expand-record-staged", true, &[Directory]),
    ("expand-record-written", true, &[Directory]),
    ("expand-limit-set", true, &[Directory]),
    ("expand-file-allocated", true, &[Block]),
    ("expand-file-extended", true, &[Block, Image]),
    ("expand-filesystem-grown", true, &[Image]),
    ("expand-pv-patched", false, &[Directory]),
    ("expand-claim-finished", false, &[Directory]),
    ("publish-device-attached", false, &[Block, Image]),
    ("publish-checked", false, &[Directory]),
    ("publish-target-made", true, &[Directory, Block]),
    ("publish-mount-prepared", false, &[Directory]),
    ("publish-mounted", false, &[Directory, Block]),
    ("unpublish-checked", false, &[Directory]),
    ("unpublish-unmounted", false, &[Directory, Block]),
    ("unpublish-device-released", false, &[Block]),
    ("unpublish-target-removed", true, &[Directory]),
    ("delete-confirmed", false, &[Directory]),
    ("delete-mark-staged", true, &[Directory]),
    ("delete-marked", true, &[Directory, Block]),
    ("delete-tree-begun", true, &[Directory]),
    ("delete-tree-removed", true, &[Directory]),
    ("delete-limit-cleared", true, &[Directory]),
    ("delete-record-removed", true, &[Directory]),
    ("delete-pv-deleted", false, &[Directory]),
    ("clone-steered", false, &[Directory]),
    ("clone-source-protected", false, &[Directory]),
    ("clone-record-written", true, &[Directory]),
    ("clone-tree-begun", true, &[Directory]),
    ("clone-copied", true, &[Directory, Block, Image]),
    ("clone-completed", true, &[Directory]),
    ("clone-source-released", false, &[Directory]),
    ("clean-release-recorded", true, &[Directory, Block]),
    ("clean-confirmed", false, &[Directory, Block]),
    ("clean-tree-begun", true, &[Directory]),
    ("clean-emptied", true, &[Directory]),
    ("clean-device-wiped", true, &[Block]),
    ("clean-synced", true, &[Directory, Block]),
    ("clean-recorded", true, &[Directory, Block]),
    ("clean-pv-deleted", false, &[Directory, Block]),
    ("clean-offer-recorded", true, &[Directory, Block]),
    ("clean-pv-created", false, &[Directory, Block]),
];

/// Callers name the type, and pass a `const` block to prove that the item is still a constant.
#[track_caller]
fn assert_constant<T: Debug + PartialEq>(found: T, expected: T) {
    assert_eq!(found, expected);
}

#[test]
fn string_constants_keep_their_values() {
    assert_constant::<&str>(const { names::DRIVER }, "croft.local");
    assert_constant::<&str>(const { names::TOPOLOGY_LABEL }, "topology.croft.local/node");
    assert_constant::<&str>(const { names::BUILTIN_LABEL }, "croft.local/builtin");
    assert_constant::<&str>(const { names::DISK_IDENTITY }, "croft.local/disk");
    assert_constant::<&str>(const { names::DYNAMIC_LABEL }, "croft.local/dynamic");
    assert_constant::<&str>(
        const { names::PROVISIONED_BY },
        "pv.kubernetes.io/provisioned-by",
    );
    assert_constant::<&str>(
        const { provisioner::pv::PROVISIONED_BY },
        "pv.kubernetes.io/provisioned-by",
    );
    assert_constant::<&str>(const { names::DEFAULT_POOL }, "default");
    assert_constant::<&str>(const { names::POOL_ATTRIBUTE }, "pool");
    assert_constant::<&str>(const { names::POOL_UUID_ATTRIBUTE }, "poolUUID");
    assert_constant::<&str>(const { provisioner::claim::HANDLE_PREFIX }, "pvc-");
    assert_constant::<&str>(
        const { provisioner::claim::SELECTED_NODE },
        "volume.kubernetes.io/selected-node",
    );
    assert_constant::<&str>(
        const { provisioner::claim::CLONING },
        "provisioner.storage.kubernetes.io/cloning-protection",
    );
    assert_constant::<&str>(
        const { provisioner::pv::FINALIZER },
        "external-provisioner.volume.kubernetes.io/finalizer",
    );
    assert_constant::<&str>(const { release::objects::SAVED_LABEL }, "croft.local/saved");
    assert_constant::<&str>(const { volume::STANDALONE_PREFIX }, "csi-");
    assert_constant::<&str>(const { volume::FILE }, "image");
}

#[test]
fn numeric_constants_keep_their_values() {
    assert_constant::<Bytes>(const { config::MIN_IMAGE }, Bytes(320 << 20));
    assert_constant::<u32>(const { device::SECTOR }, 4096);
    assert_constant::<usize>(const { pool::MAX_DEPTH }, 256);
    assert_constant::<Bytes>(const { Bytes::MAX }, Bytes((1 << 63) - (1 << 20)));
    assert_constant::<Bytes>(const { volume::MIN_XFS }, Bytes(300 << 20));
    assert_constant::<u32>(const { volume::Record::FORMAT }, 1);
}

#[test]
fn grpc_services_keep_their_names() {
    assert_constant::<&str>(
        const { proto::identity_server::SERVICE_NAME },
        "csi.v1.Identity",
    );
    assert_eq!(
        proto::identity_server::IdentityServer::<()>::NAME,
        "csi.v1.Identity"
    );
    assert_constant::<&str>(
        const { proto::controller_server::SERVICE_NAME },
        "csi.v1.Controller",
    );
    assert_eq!(
        proto::controller_server::ControllerServer::<()>::NAME,
        "csi.v1.Controller"
    );
    assert_constant::<&str>(const { proto::node_server::SERVICE_NAME }, "csi.v1.Node");
    assert_eq!(proto::node_server::NodeServer::<()>::NAME, "csi.v1.Node");
    assert_constant::<&str>(
        const { registration_proto::registration_server::SERVICE_NAME },
        "pluginregistration.Registration",
    );
    assert_eq!(
        registration_proto::registration_server::RegistrationServer::<()>::NAME,
        "pluginregistration.Registration"
    );
}

#[test]
fn crash_points_keep_their_names_and_order() {
    let expected: Value = CRASH_POINTS
        .iter()
        .map(|(name, after_write, kinds)| {
            json!({
                "name": name,
                "operation": name.split('-').next(),
                "afterWrite": after_write,
                "kinds": kinds,
            })
        })
        .collect();

    assert_eq!(crash::list(), expected);
}

#[test]
fn volume_kinds_keep_their_stored_names() {
    assert_eq!(
        json!([Directory, Block, Image]),
        json!(["directory", "block", "image"])
    );
}

#[test]
fn reclaim_policies_keep_their_names() {
    let mut class = config::ClassConfig::default();
    assert_eq!(json!(class.reclaim_policy), "Delete");

    class.reclaim_policy = serde_json::from_value(json!("Retain")).unwrap();
    assert_eq!(json!(class.reclaim_policy), "Retain");
}

#[test]
fn derived_names_stay_the_same() {
    assert_eq!(names::hash("abc"), "ba7816bf8f01cfea");

    let long_name = "n".repeat(64);
    let shortened = format!("{}-{}", "n".repeat(46), names::hash(&long_name));
    assert_eq!(names::Node::new(long_name).topology, shortened);
}
