//! Does the Controller service's work on snapshots. Every function but `delete` may block.

use std::sync::Arc;

use croft_kube::{objects, request::is_not_found, snapshot::VolumeSnapshotContent, task::blocking};
use croft_model::{
    names::hash,
    pool_error::FaultClass,
    snapshot::{self, Handle, STANDALONE_PREFIX, Snapshot},
    volume::VolumeId,
};
use croft_pool::{Pool, SnapshotRequest};
use kube::{Api, ResourceExt};
use tonic::{Code, Result, Status};

use super::{
    page::Page,
    proto::{
        self, CreateSnapshotRequest, CreateSnapshotResponse, DeleteSnapshotRequest,
        ListSnapshotsRequest, ListSnapshotsResponse, Timestamp, list_snapshots_response::Entry,
    },
    volumes,
};
use crate::{
    agent::Agent,
    csi::request::{missing, to_i64},
};

const NANOSECONDS: i64 = 1_000_000_000;

/// Takes a standalone snapshot, or returns the one that an earlier call took of the same volume.
pub fn create(agent: &Agent, request: CreateSnapshotRequest) -> Result<CreateSnapshotResponse> {
    if request.name.is_empty() {
        return Err(missing("the name"));
    }
    if request.source_volume_id.is_empty() {
        return Err(missing("the source volume id"));
    }
    let max_pause = snapshot::max_pause(&request.parameters)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let id = VolumeId::new(&format!("{STANDALONE_PREFIX}{}", hash(&request.name)))
        .expect("a hash is a valid handle");

    let earlier = agent.pools.locate_snapshot(&id)?.map(|(_, found)| found);
    let snapshot = match earlier.transpose()?.filter(Snapshot::is_ready) {
        Some(earlier) => earlier,
        None => {
            let (pool, volume) = volumes::locate(agent, &request.source_volume_id)?;
            let taken =
                pool.take_snapshot(&SnapshotRequest::new(id, volume.record.handle, max_pause));
            agent.pools.refresh();
            taken.map_err(|error| match error.fault.class() {
                FaultClass::NoSpace => Status::resource_exhausted(error.to_string()),
                _ => error.into(),
            })?
        }
    };

    if snapshot.details.source.as_str() != request.source_volume_id {
        let message = format!("{:?} exists, and is of another volume", request.name);
        return Err(Status::already_exists(message));
    }
    Ok(CreateSnapshotResponse {
        snapshot: Some(to_csi_snapshot(agent, &snapshot)),
    })
}

/// Deletes a standalone snapshot, if the API server confirms that no content names it.
pub async fn delete(agent: Arc<Agent>, request: DeleteSnapshotRequest) -> Result<()> {
    let locator = agent.clone();
    let (pool, snapshot) = match blocking(move || locate(&locator, &request.snapshot_id)).await {
        Err(status) if status.code() == Code::NotFound => return Ok(()),
        found => found?,
    };

    let id = snapshot.id().clone();
    let kept = |reason: &str| format!("snapshot {id} is kept, because {reason}");
    if !snapshot.is_standalone() {
        return Err(Status::failed_precondition(kept(
            "it was taken for a VolumeSnapshot",
        )));
    }
    match find_content(&agent, &id).await {
        Ok(None) => {}
        // A cluster without the snapshot CRDs has no content.
        Err(error) if is_not_found(&error) => {}
        Ok(Some(name)) => {
            return Err(Status::failed_precondition(kept(&format!(
                "the content {name} names it"
            ))));
        }
        Err(error) => {
            return Err(Status::unavailable(kept(&format!(
                "it may have a content: {error:#}"
            ))));
        }
    }

    blocking(move || pool.delete_snapshot(&id)).await?;
    agent.pools.refresh();
    Ok(())
}

async fn find_content(agent: &Agent, id: &VolumeId) -> anyhow::Result<Option<String>> {
    let contents = Api::<VolumeSnapshotContent>::all(agent.client.get().await?);
    let content = objects::find(&contents, |it| it.snapshot_id().as_ref() == Some(id)).await?;
    Ok(content.map(|content| content.name_any()))
}

/// Returns one page of the whole snapshots of all pools, in order of handle.
pub fn list(agent: &Agent, request: ListSnapshotsRequest) -> Result<ListSnapshotsResponse> {
    let page = Page::parse(request.max_entries, &request.starting_token)?;

    let mut snapshots = Vec::new();
    for pool in agent.pools.iter() {
        let found = pool.probe(Pool::snapshots)?.into_iter();
        let whole = found.filter_map(|(_, found)| found.ok().filter(Snapshot::is_ready));
        snapshots.extend(whole.map(|snapshot| to_csi_snapshot(agent, &snapshot)));
    }

    let matches = |wanted: &str, value: &str| wanted.is_empty() || wanted == value;
    snapshots.retain(|snapshot| {
        matches(&request.snapshot_id, &snapshot.snapshot_id)
            && matches(&request.source_volume_id, &snapshot.source_volume_id)
    });
    let next_token = page.cut(&mut snapshots, |snapshot| &snapshot.snapshot_id);

    let entries = snapshots
        .into_iter()
        .map(Some)
        .map(|snapshot| Entry { snapshot });
    Ok(ListSnapshotsResponse {
        entries: entries.collect(),
        next_token,
    })
}

/// Searches every pool for a snapshot. A text that is no handle of this node gives `NotFound` too.
pub fn locate(agent: &Agent, handle: &str) -> Result<(Arc<Pool>, Snapshot)> {
    if handle.is_empty() {
        return Err(missing("the snapshot id"));
    }
    if let Some(handle) = Handle::parse(handle).filter(|handle| handle.is_on(&agent.node))
        && let Some((pool, found)) = agent.pools.locate_snapshot(&handle.id)?
    {
        return Ok((pool, found?));
    }

    let message = format!(
        "there is no snapshot {handle:?} on node {}",
        agent.node.name
    );
    Err(Status::not_found(message))
}

fn to_csi_snapshot(agent: &Agent, snapshot: &Snapshot) -> proto::Snapshot {
    let details = &snapshot.details;
    proto::Snapshot {
        size_bytes: to_i64(details.size.0),
        snapshot_id: Handle::new(snapshot.id().clone(), &agent.node).to_string(),
        source_volume_id: details.source.to_string(),
        creation_time: Some(Timestamp {
            seconds: details.taken_at / NANOSECONDS,
            nanos: (details.taken_at % NANOSECONDS) as i32,
        }),
        ready_to_use: true,
    }
}
