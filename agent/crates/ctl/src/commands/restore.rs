//! `restore`: makes a new PVC from a tar archive.
//!
//! The archive is unpacked first, into a volume that no pod can mount. The PV and the PVC are made
//! only once it has proved whole.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use croft_archive::{Archive, Layout, Observer};
use croft_kube::{node::ready_status, objects::read, pvc};
use croft_model::{
    names::DRIVER,
    parameters::DEFAULT_BYTES_PER_INODE,
    protocol::{Address, Exported, TransferWork, Unpack},
    quantity::Bytes,
    volume::{Amount, ClaimRef, Origin, VolumeId, VolumeKind},
};
use croft_stream::Channel;
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::ResourceExt;
use uuid::Uuid;

use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::Inventory,
    meter::{ArchiveMeter, Bandwidth},
    rebind::{self, Job, Plan, Task, preflight},
    relocate::untolerated_taint,
    session::{Session, parse_name},
    table::format_size,
};

const EXAMPLES: &str = "Examples:
  # Make the PVC data from an export, in another namespace
  kubectl croft restore data -n staging -f data.tar

  # Make one from any tar archive that comes through a pipe
  zstd -dc site.tar.zst | kubectl croft restore site -f - --size 10Gi --yes";

const MEBIBYTE: u64 = 1 << 20;
/// What the filesystem of an isolated volume keeps for its log and its metadata.
const ISOLATED_OVERHEAD: u64 = 128 * MEBIBYTE;

/// The arguments of `restore`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Restore {
    /// The PVC to create.
    #[arg(value_name = "CLAIM", value_parser = parse_name)]
    new_claim: String,
    /// The archive, which may be gzipped, or - for standard input. It is not needed to finish a
    /// restore that was interrupted after the unpacking.
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The StorageClass. Without it: the export's, if this cluster has that, or else local.
    #[arg(long, value_parser = parse_name)]
    class: Option<String>,
    /// The volume's size. Without it: the export's, or a quarter more than the archive holds.
    #[arg(long)]
    size: Option<Bytes>,
    /// The node, on which the PVC's pods will then run. Without it: the one with the most space.
    #[arg(long, visible_alias = "to", value_parser = parse_name)]
    node: Option<String>,
    /// Make a block volume of the archive's one file. The export of a block volume implies this.
    #[arg(long)]
    block: bool,
    #[command(flatten)]
    rate: Bandwidth,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Restore {
    /// Restores the archive, or finishes an earlier restore.
    pub async fn run(self, session: &Session) -> Result<()> {
        let namespace = &session.namespace;
        let claim = format!("{namespace}/{}", self.new_claim);
        match Job::find(session, namespace, &self.new_claim).await? {
            Some(job) if matches!(job.task, Task::Restore { .. }) => {
                say("An earlier run has unpacked its archive, so none is read now.");
                return Plan::resume(job)
                    .confirm_and_run(session, &self.confirmation)
                    .await;
            }
            Some(job) => return Err(job.unfinished_error()),
            None => {}
        }
        let existing: Option<PersistentVolumeClaim> =
            read(&session.namespaced_api(namespace), &self.new_claim).await?;
        ensure!(
            existing.is_none(),
            "claim {claim} exists, and a restore overwrites nothing; choose another name"
        );

        let path = self.file.as_deref().context("name the archive with -f")?;
        ensure!(
            path != Path::new("-") || !self.confirmation.asks(),
            "with -f -, pass --yes or --dry-run"
        );
        let unusable = format!("cannot use the archive {}", path.display());
        let archive = open(path).context(unusable.clone())?;
        let exported = archive.exported();
        let is_block = self.block
            || exported
                .as_ref()
                .is_some_and(|exported| exported.kind.is_block());
        let layout = if is_block {
            Layout::Block
        } else {
            Layout::Filesystem
        };

        let class = self.read_class(session, exported.as_ref()).await?;
        let (size, data_bytes) = self
            .choose_size(path, exported.as_ref(), layout, &class)
            .context(unusable)?;
        let (node, pool) = self.choose_place(session, &class, size, is_block).await?;
        let request = self.request(
            session,
            &class,
            size,
            (&node, &pool),
            exported.as_ref(),
            is_block,
        )?;

        let kind = if is_block {
            VolumeKind::Block
        } else {
            VolumeKind::Directory
        };
        let expected = preflight::expected_volume(&request.handle, kind, size, &request.origin)?;
        preflight::check(
            session,
            &self.job(&request, expected.address()),
            Some(&expected),
        )
        .await?;
        let steps = [
            format!(
                "unpack {} into a new volume of {size}, in pool {pool} on {node}",
                path.display()
            ),
            format!(
                "create claim {claim}, with the class {}; its pods will run on {node}",
                class.name_any()
            ),
        ];
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }

        let mut meter = ArchiveMeter::new("restoring", data_bytes, self.rate.bandwidth);
        let write = move |channel: &mut Channel| {
            archive
                .unpack(layout, channel, &mut meter)
                .context("cannot use the archive")?;
            Ok(meter.summary())
        };
        let agent = Agent::on_node(session, &node).await?;
        let work = TransferWork::Unpack(Box::new(request.clone()));
        let (volume, summary) = agent
            .unpack(session, &work, write)
            .await
            .context("no claim was made")?;
        say(format!("unpacked and verified {summary}"));
        rebind::run(session, self.job(&request, volume.address())).await
    }

    async fn read_class(
        &self,
        session: &Session,
        exported: Option<&Exported>,
    ) -> Result<StorageClass> {
        let of_export = exported.and_then(|exported| parse_name(&exported.class).ok());
        let names = match &self.class {
            Some(name) => vec![name.clone()],
            None => of_export.into_iter().chain(["local".into()]).collect(),
        };
        for name in &names {
            let class: Option<StorageClass> = read(&session.cluster_api(), name).await?;
            if let Some(class) = class.filter(|class| class.provisioner == DRIVER) {
                return Ok(class);
            }
        }
        bail!(
            "croft has no StorageClass {}; name one with --class",
            names.join(" or ")
        )
    }

    /// Returns the volume's size, and about how much data the archive holds if that is known.
    fn choose_size(
        &self,
        path: &Path,
        exported: Option<&Exported>,
        layout: Layout,
        class: &StorageClass,
    ) -> Result<(Bytes, Bytes)> {
        if let Some(exported) = exported {
            return Ok((
                self.size.unwrap_or(exported.size.min(Bytes::MAX)),
                exported.used,
            ));
        }
        if let Some(size) = self.size {
            return Ok((size, Bytes(0)));
        }
        ensure!(
            path != Path::new("-") && path.is_file(),
            "it can be read only once, and does not say its size; pass --size"
        );

        let used =
            open(path)?.unpack(layout, &mut Channel::writing(io::sink()), &mut Unobserved)?;
        Ok((size_for(used, layout, class), used.bytes))
    }

    /// Returns the node and the pool.
    async fn choose_place(
        &self,
        session: &Session,
        class: &StorageClass,
        size: Bytes,
        is_block: bool,
    ) -> Result<(String, String)> {
        let inventory = Inventory::collect_from(session, |node| {
            self.node.as_ref().is_none_or(|only| only == node)
        })
        .await?;
        if let Some(node) = &self.node {
            ensure!(inventory.node(node).is_some(), "there is no node {node}");
            inventory.require_answer_of(node)?;
        }

        let takes_any_pod = |name: &str| {
            inventory.node(name).is_some_and(|node| {
                ready_status(node) == "True" && untolerated_taint(&[], node).is_none()
            })
        };
        let reports = inventory
            .nodes_for(class)
            .filter(|(node, _)| self.node.is_some() || takes_any_pod(node));
        let offers = reports.filter_map(|(node, pools)| Some((node, pools.best(class, is_block)?)));
        let best = offers.rev().max_by_key(|(_, (_, largest))| *largest);
        let (node, (pool, largest)) = best.with_context(|| {
            format!("no node without a taint has a pool for the class {}; name a node with --node, and see kubectl croft doctor", class.name_any())
        })?;
        ensure!(
            size <= largest,
            "a volume of {size} does not fit: the largest that does is {}, on {node}",
            format_size(largest)
        );
        Ok((node.clone(), pool.name.clone()))
    }

    fn request(
        &self,
        session: &Session,
        class: &StorageClass,
        size: Bytes,
        (node, pool): (&str, &str),
        exported: Option<&Exported>,
        is_block: bool,
    ) -> Result<Unpack> {
        let modes = exported
            .map(|exported| exported.access_modes.clone())
            .unwrap_or_default();
        // A volume that only readers could mount is no reason to keep its copy from being written.
        let is_kept = |mode: &String| {
            mode != pvc::READ_ONLY_MANY && pvc::require_access_mode(mode, class).is_ok()
        };
        let mut access_modes: Vec<_> = modes.into_iter().filter(is_kept).collect();
        if access_modes.is_empty() {
            access_modes.push("ReadWriteOnce".into());
        }
        let origin = Origin {
            claim: ClaimRef {
                namespace: session.namespace.clone(),
                name: self.new_claim.clone(),
                uid: String::new(),
            },
            class: class.name_any(),
            node: node.into(),
            access_modes,
            reclaim_policy: class.reclaim_policy.clone().unwrap_or("Delete".into()),
            mount_options: class.mount_options.clone().unwrap_or_default(),
        };

        let handle = VolumeId::new(&format!("{}{}", pvc::HANDLE_PREFIX, Uuid::new_v4()))?;
        let mut request = Unpack::new(croft_stream::VERSION, handle, size, origin);
        request.is_block = is_block;
        request.parameters = class.parameters.clone().unwrap_or_default();
        request.parameters.insert("pool".into(), pool.into());
        // The data of a block volume is laid out for its sectors, whatever the StorageClass says.
        if let Some(exported) = exported.filter(|exported| exported.kind.is_block()) {
            request.parameters.insert(
                "sectorSize".into(),
                exported.sector_size.bytes().to_string(),
            );
        }
        Ok(request)
    }

    fn job(&self, request: &Unpack, volume: Address) -> Job {
        Job {
            task: Task::Restore { volume },
            node: request.origin.node.clone(),
            namespace: request.origin.claim.namespace.clone(),
            pvc_name: self.new_claim.clone(),
            pv_name: request.handle.to_string(),
            reclaim_policy: request.origin.reclaim_policy.clone(),
            old_pvc: None,
            old_pv: None,
            controller_paused: false,
            is_live: false,
            bandwidth: None,
            pvc_metadata: None,
        }
    }
}

fn open(path: &Path) -> Result<Archive<'static>> {
    let file: Box<dyn Read + Send> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    Archive::open(file)
}

/// Returns the size of a volume for an archive that takes up `used`. A filesystem gets a quarter
/// more, since one that started full would stop its application at once.
fn size_for(used: Amount, layout: Layout, class: &StorageClass) -> Bytes {
    if layout == Layout::Block {
        return used.bytes.min(Bytes::MAX).round_up(MEBIBYTE);
    }
    let parameter = |key: &str| class.parameters.as_ref()?.get(key);
    let bytes_per_inode = parameter("bytesPerInode").and_then(|text| text.parse().ok());
    let smallest = used
        .smallest_size(bytes_per_inode.unwrap_or(DEFAULT_BYTES_PER_INODE))
        .0;
    let is_isolated = parameter("isolation").is_some_and(|value| value == "image");
    let overhead = if is_isolated { ISOLATED_OVERHEAD } else { 0 };
    Bytes(smallest.saturating_add(smallest / 4 + overhead + 1)).round_up(MEBIBYTE)
}

/// For the reading that only measures an archive.
struct Unobserved;

impl Observer for Unobserved {
    fn advance(&mut self, _: u64) {}

    fn warn(&mut self, _: String) {}
}
