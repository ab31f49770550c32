//! Carries out a scenario's steps. This file maps each verb to the method that implements it.

mod agent;
mod api_objects;
mod crash;
mod csi_sanity;
mod data;
mod disks;
mod expect;
mod fault;
mod manifests;
mod plugin;
mod scripts;
mod snapshots;
mod storage_suites;

use std::time::Duration;

use anyhow::Result;

pub use self::agent::{EARLIER_RELEASE_MISSING, WaitUntil};
pub use self::csi_sanity::CSI_SANITY_MISSING;
pub use self::expect::event_count;
use self::expect::poll;
pub use self::storage_suites::E2E_TEST_MISSING;
use super::context::ScenarioContext;
use crate::cluster::{DiskTrouble, Fault};
use crate::scenario::step::Step;

/// How long a step's script or program may run.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

impl ScenarioContext<'_> {
    /// Carries out the step at `index`. Returns what the step printed, for narration.
    pub async fn run_step(&mut self, step: &Step, index: usize) -> Result<String> {
        if !is_self_contained(step) {
            self.refresh_volumes().await?;
        }

        let result = match step {
            // Steps that have output.
            Step::Write(step) => return self.write(step, index).await,
            Step::Exec(step) => return self.exec(step).await,
            Step::OnNode(step) => return self.on_node(step).await,
            Step::AsAgent(step) => return self.request_as_agent(step).await,
            Step::Croft(step) => {
                let interrupt_at = step.interrupt_at.as_deref();
                return self.run_plugin(step.call(), interrupt_at).await;
            }
            Step::StartCroft(step) => return self.start_plugin(step).await,
            Step::EndCroft(step) => return self.end_plugin(step).await,
            Step::OnHost(step) => return self.on_host(step).await,
            Step::CsiSanity(step) => return self.run_csi_sanity(step).await,
            Step::StorageSuites(step) => return self.run_storage_suites(step).await,

            // Other actions.
            Step::Class(step) => self.create_storage_class(step).await,
            Step::Claim(step) => self.create_pvc(step).await,
            Step::Pod(step) => self.create_pod(step).await,
            Step::Snapshot(step) => self.create_snapshot(step).await,
            Step::InstallSnapshotApi(_) => self.install_snapshot_api().await,
            Step::RemoveSnapshotApi(_) => self.remove_snapshot_api().await,
            Step::Verify(step) => self.verify(step).await,
            Step::Resize(step) => self.resize(step).await,
            Step::Delete(step) => self.delete(step).await,
            Step::Apply(object) => self.apply(object).await,
            Step::Patch(step) => self.patch(step).await,
            Step::Install(step) => self.install(step).await,
            Step::Uninstall(_) => self.uninstall().await,

            // Faults.
            Step::ArmCrash(step) => self.arm_crash(&self.node(&step.node), &step.point).await,
            Step::KillAgent(step) => self.kill_agent(step).await,
            Step::StopAgent(step) => self.stop_agent(&self.node(&step.node)).await,
            Step::StartAgent(step) if step.wait == Some(false) => {
                let node = self.node(&step.node);
                self.start_agent_without_waiting(&node).await
            }
            Step::StartAgent(step) => self.start_agent(&self.node(&step.node)).await,
            Step::RestartKubelet(step) => self.restart_kubelet(&self.node(&step.node)).await,
            Step::StopApi(_) => self.stop_api_server().await,
            Step::StartApi(_) => self.start_api_server().await,
            Step::WipeEtcd(_) => self.wipe_etcd().await,
            Step::CutNetwork(step) => self.cut_network(&self.node(&step.node)).await,
            Step::RestoreNetwork(step) => self.restore_network(&self.node(&step.node)).await,
            Step::DropConnections(step) => self.drop_connections(&self.node(&step.node)).await,
            Step::HoldRequests(step) => self.hold_requests(step).await,
            Step::AnswerRequests(step) => self.answer_requests(&self.node(&step.node)).await,
            Step::Reboot(step) => self.reboot(&self.node(&step.node)).await,
            Step::PowerCut(step) => self.power_cut(step).await,
            Step::PowerOn(step) => self.power_on(&self.node(&step.node)).await,
            Step::DetachDisk(step) => self.change_disk(step, Fault::DetachDisk).await,
            Step::AttachDisk(step) => self.attach_disk(step).await,
            Step::ReplaceDisk(step) => self.change_disk(step, Fault::ReplaceDisk).await,
            Step::SlowDisk(step) => {
                let iops = step.iops.get();
                self.trouble_disk(&step.disk(), DiskTrouble::Slow { iops })
                    .await
            }
            Step::HangDisk(step) => self.trouble_disk(step, DiskTrouble::Hung).await,
            Step::FailDisk(step) => self.trouble_disk(step, DiskTrouble::Failing).await,
            Step::HealDisk(step) => self.heal_disk(step).await,
            Step::DeleteNode(step) => self.delete_node(&self.node(&step.node)).await,
            Step::RegisterNode(step) => self.register_node(&self.node(&step.node)).await,

            // Expectations.
            Step::ExpectClaim(step) => poll(step.timing(), || self.check_claim(step)).await,
            Step::ExpectPod(step) => poll(step.timing(), || self.check_pod(step)).await,
            Step::ExpectVolume(step) => poll(step.timing(), || self.check_volume(step)).await,
            Step::ExpectSnapshot(step) => poll(step.timing(), || self.check_snapshot(step)).await,
            Step::ExpectEvent(step) => poll(step.timing(), || self.check_events(step)).await,
            Step::ExpectQuota(step) => poll(step.timing(), || self.check_quota(step)).await,
            Step::ExpectPool(step) => poll(step.timing(), || self.check_pool(step)).await,
            Step::ExpectMetric(step) => poll(step.timing(), || self.check_metric(step)).await,
            Step::ExpectObjects(step) => poll(step.timing(), || self.check_objects(step)).await,
            Step::ExpectOutput(step) => poll(step.timing(), || self.check_output(step)).await,
            Step::ExpectAgent(step) => poll(step.timing(), || self.check_agent(step)).await,
            Step::ExpectCroft(step) => poll(step.timing(), || self.check_plugin(step)).await,
            Step::ExpectObject(step) => {
                let version = self.version_to_keep(step).await?;
                let check = || self.check_object(step, version.as_deref());
                poll(step.timing(), check).await
            }
        };
        result.map(|()| String::new())
    }
}

/// Returns true for a step that removes nothing, and that looks up the one PVC that it names. The
/// volumes of the other PVCs need not be recorded before such a step.
fn is_self_contained(step: &Step) -> bool {
    matches!(
        step,
        Step::Write(_)
            | Step::Verify(_)
            | Step::Resize(_)
            | Step::ExpectClaim(_)
            | Step::ExpectQuota(_)
    )
}
