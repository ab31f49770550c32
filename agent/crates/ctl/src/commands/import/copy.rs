//! Plans a new import: checks the original, measures it, and chooses the size of the copy.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    affinity::matches_node,
    objects::{list, read},
    pv, pvc,
};
use croft_model::{
    capacity::cost,
    names::DRIVER,
    parameters::Parameters,
    protocol::{self, Measured, PoolReport},
    quantity::Bytes,
    volume::{Amount, Origin, VolumeId},
};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use uuid::Uuid;

use super::Import;
use crate::{
    agent::Agent,
    capacity::{NodePools, Planned},
    console::{say, warn},
    import_source::host_directory,
    rebind::{self, Job, Plan, Task, preflight},
    session::Session,
    table::format_size,
};

const MEBIBYTE: u64 = 1 << 20;

impl Import {
    /// Plans to copy the PVC's volume. Returns `None` if the volume is one of croft's already.
    pub(super) async fn plan_copy(
        &self,
        session: &Session,
        claim: &str,
        taken: &mut Planned,
    ) -> Result<Option<Plan>> {
        let (pvc, original) = rebind::read_bound_pvc(session, claim).await?;
        let pvc_name = format!("{}/{claim}", session.namespace);
        let original_name = original.name_any();
        if pv::csi_source(&original).is_some() {
            say(format!(
                "claim {pvc_name} is on a volume of croft's already."
            ));
            return Ok(None);
        }

        let Some(path) = host_directory(&original) else {
            bail!("PV {original_name} is neither a hostPath nor a local volume");
        };
        let class = self.read_class(session).await?;
        let node = self.find_node(session, &original).await?;
        require_unshared(session, &original, &path, &node).await?;
        let why_busy = rebind::why_busy(session, &pvc, self.controller_paused).await?;
        if let Some(reason) = why_busy.as_ref().filter(|_| !self.live) {
            bail!("{reason}. To copy most of the data before that, pass --live");
        }

        require_supported_modes(&pvc, &pvc_name, &class)?;
        let node = node.name_any();
        let mut parameters = class.parameters.clone().unwrap_or_default();
        let Measured { used, smallest } = self
            .measure(session, &node, &path, parameters.clone())
            .await?;
        let requested = pvc::requested_size(&pvc).parse()?;
        let size = choose_size(requested, self.size, smallest)?;
        if let Some(pool) = choose_pool(session, &node, &class, size, taken).await? {
            parameters.insert("pool".into(), pool);
        }
        let usage = format!("{} in {} files", format_size(used.bytes), used.inodes);
        if smallest >= requested {
            warn(format!(
                "warning: usage exceeds the request: \
                 claim {pvc_name} asks for {requested} and holds {usage}"
            ));
        }

        let origin = origin_of_copy(&pvc, &original, class, &node);
        let mut steps = vec![
            format!("set Retain on PV {original_name}, so that its provisioner cannot delete it"),
            format!(
                "copy {} on {node} ({usage}) into a new volume of {size}, and verify it",
                path.display()
            ),
            format!(
                "save claim {pvc_name}, delete it, \
                 and create it again with the class {} and the policy {}",
                origin.class, origin.reclaim_policy
            ),
            format!("leave the original until you run kubectl croft purge {original_name}"),
        ];
        if let Some(reason) = why_busy {
            steps.insert(2, format!("wait, and then copy what has changed: {reason}"));
        }
        let import = protocol::Import {
            handle: VolumeId::new(&format!("{}{}", pvc::HANDLE_PREFIX, Uuid::new_v4()))?,
            path,
            size,
            parameters,
            origin,
            seal: false,
            allow_empty: self.allow_empty,
        };
        let job = self.new_job(session, import, pvc);
        preflight::check(session, &job, None).await?;
        Ok(Some(Plan { job, steps }))
    }

    /// Reads the StorageClass that `--class` names, and fails unless it is one of croft's.
    async fn read_class(&self, session: &Session) -> Result<StorageClass> {
        let name = &self.class;
        let class: Option<StorageClass> = read(&session.cluster_api(), name).await?;
        let class = class.filter(|class| class.provisioner == DRIVER);
        class.with_context(|| format!("croft has no StorageClass {name}; name one with --class"))
    }

    fn new_job(
        &self,
        session: &Session,
        import: protocol::Import,
        old_pvc: PersistentVolumeClaim,
    ) -> Job {
        Job {
            node: import.origin.node.clone(),
            namespace: session.namespace.clone(),
            pvc_name: old_pvc.name_any(),
            pv_name: import.handle.to_string(),
            reclaim_policy: import.origin.reclaim_policy.clone(),
            old_pvc: Some(old_pvc),
            old_pv: None,
            controller_paused: self.controller_paused,
            is_live: self.live,
            bandwidth: self.bandwidth,
            pvc_metadata: None,
            task: Task::Import(Box::new(import)),
        }
    }
}

/// Returns the pool that a copy goes to, if there is a choice, and adds the copy to `taken`. The job
/// keeps it, so that a resumed import waits for that pool and does not begin again in another.
async fn choose_pool(
    session: &Session,
    node: &str,
    class: &StorageClass,
    size: Bytes,
    taken: &mut Planned,
) -> Result<Option<String>> {
    let full = Agent::on_node(session, node).await?.report(session).await?;
    let pools = NodePools {
        all: &full.report.pools,
        layout: Some(&full.layout),
    };
    let named = pools.of_class(class);
    let merit = |pool: &&&PoolReport| {
        (
            pool.problem.is_none() && pools.retirement(pool).is_none(),
            taken.room(node, pool),
        )
    };
    let Some(pool) = named
        .iter()
        .rev()
        .max_by_key(merit)
        .filter(|_| named.len() > 1)
    else {
        return Ok(None);
    };
    let bytes_per_inode = Parameters::of(class, &pools.entries())?.bytes_per_inode;
    taken.add(node, pool, cost(Amount::for_size(size, bytes_per_inode)));
    Ok(Some(pool.name.clone()))
}

/// Fails unless the PVC asks for a filesystem, with access modes that the StorageClass serves.
fn require_supported_modes(
    pvc: &PersistentVolumeClaim,
    pvc_name: &str,
    class: &StorageClass,
) -> Result<()> {
    let spec = pvc.spec.clone().unwrap_or_default();
    ensure!(
        spec.volume_mode.as_deref() != Some("Block"),
        "claim {pvc_name} is a block volume, and only folders are imported"
    );
    for mode in spec.access_modes.unwrap_or_default() {
        pvc::require_access_mode(&mode, class)
            .with_context(|| format!("claim {pvc_name} is {mode}"))?;
    }
    Ok(())
}

/// Fails if another PV that `node` can mount names `path`, or a directory above or below it.
async fn require_unshared(
    session: &Session,
    original: &PersistentVolume,
    path: &Path,
    node: &Node,
) -> Result<()> {
    let pvs: Vec<PersistentVolume> = list(&session.cluster_api(), "").await?;
    for other in &pvs {
        let Some(other_path) = host_directory(other) else {
            continue;
        };
        let overlaps = other_path.starts_with(path) || path.starts_with(&other_path);
        // The PVs of a renamed node all name the same host, which no Node matches.
        let affinity = |pv: &PersistentVolume| pv.spec.as_ref()?.node_affinity.clone();
        let is_on_node = matches_node(other, node) || affinity(other) == affinity(original);
        if other.uid() != original.uid() && overlaps && is_on_node {
            let name = other.name_any();
            bail!("PV {name} shares the folder {}", path.display());
        }
    }
    Ok(())
}

/// Returns the size of the copy. `smallest` is the smallest volume that holds the data.
///
/// Without `--size`, data that fills the PVC's request gets a quarter more, since a volume that
/// started full would stop its database at once.
fn choose_size(requested: Bytes, size_flag: Option<Bytes>, smallest: Bytes) -> Result<Bytes> {
    match size_flag {
        Some(size) if size < smallest => bail!("the data needs a volume of at least {smallest}"),
        Some(size) => Ok(size),
        None if requested > smallest => Ok(requested),
        None => {
            let with_headroom = smallest.0.saturating_add(smallest.0 / 4);
            Ok(Bytes(with_headroom).round_up(MEBIBYTE))
        }
    }
}

/// Returns the part of the copy's record that its PV is built from. The copy gets the reclaim
/// policy of its StorageClass, unless the original has Retain.
fn origin_of_copy(
    pvc: &PersistentVolumeClaim,
    original: &PersistentVolume,
    class: StorageClass,
    node: &str,
) -> Origin {
    let class_name = class.name_any();
    let reclaim_policy = match class.reclaim_policy {
        Some(policy) if pv::reclaim_policy_or_default(original) != "Retain" => policy,
        _ => "Retain".into(),
    };
    let access_modes = pvc.spec.as_ref().and_then(|spec| spec.access_modes.clone());

    Origin {
        claim: pvc::reference(pvc),
        class: class_name,
        node: node.into(),
        access_modes: access_modes.unwrap_or_default(),
        reclaim_policy,
        mount_options: class.mount_options.unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// The sizes are in mebibytes.
    #[rstest]
    #[case::fits(100, None, 99, Some(100))]
    #[case::exactly_full(100, None, 100, Some(125))]
    #[case::over(10, None, 400, Some(500))]
    #[case::chosen(100, Some(50), 40, Some(50))]
    #[case::chosen_too_small(100, Some(30), 40, None)]
    fn no_volume_starts_over_its_limit(
        #[case] requested: u64,
        #[case] size_flag: Option<u64>,
        #[case] smallest: u64,
        #[case] expected: Option<u64>,
    ) {
        let bytes = |mebibytes: u64| Bytes(mebibytes * MEBIBYTE);
        let size = choose_size(bytes(requested), size_flag.map(bytes), bytes(smallest));
        assert_eq!(size.ok(), expected.map(bytes));
    }
}
