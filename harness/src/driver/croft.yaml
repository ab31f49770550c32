# croft's driver profile. docs/drivers.md describes the format.
name: croft.local
storage-class: local
topology-key: topology.croft.local/node

node-plugin:
  namespace: croft
  daemon-set: croft
  selector: app.kubernetes.io/name=croft
  container: croft
  process: croft
  socket: plugins/croft.local/csi.sock
  panic-text: panicked at

chart:
  release: croft
  config-map: croft

layout:
  volumes: volumes
  handle-is-pv-name: true
  records: records
  identity: pool.json
  block-file: image
  pool-attribute: pool

features: [quotas, expansion, block, clones, snapshots, static-disks, admission-policy, messages]
class-parameters: [pool, mode, uid, gid, isolation, bytesPerInode, keepDeletedFor, maxPause, placement, sectorSize, sharedAccess]
plugin: kubectl-croft

# `croft-lab check` refuses any reason, metric or crash point that is not listed below, since a
# misspelt name would pass every check that expects it to be absent.

# The reasons of croft's events, beyond those that Kubernetes itself uses.
reasons:
  - CloningProtection
  - DiscoveryMisconfigured
  - DiskFormatted
  - DiskIgnored
  - DiskSkipped
  - DiskWithheld
  - KeepDeletedForRefused
  - KeepDeletedForSet
  - LabellingFailed
  - ManyAllocationGroups
  - NameClash
  - PoolFull
  - PoolRecovered
  - PoolResizeFailed
  - PoolUnusable
  - Provisioning
  - ReconcileFailed
  - Resizing
  - SnapshotCreationFailed
  - SnapshotDeleteError
  - SnapshotDeletionDeferred
  - SnapshotTaken
  - SnapshotUnusable
  - SnapshotWaiting
  - VolumeDataMissing
  - VolumeDiskMissing
  - VolumeFull
  - VolumeKept
  - VolumeModify
  - VolumeModifyCanceled
  - VolumeModifyFailed
  - VolumeModifySuccessful
  - VolumeOutOfInodes
  - VolumeQuotaEscaped
  - VolumeQuotaRepaired
  - VolumeQuotaStolen
  - VolumeRecovered
  - VolumeSetAside
  - VolumeStranded

# Each metric with its labels. A label lists the values that it can have, or none if any will do.
metrics:
  croft_volume_used_bytes: &volume { pool: [], volume: [], namespace: [], persistentvolumeclaim: [] }
  croft_volume_limit_bytes: *volume
  croft_volume_used_inodes: *volume
  croft_volume_limit_inodes: *volume
  croft_volume_info:
    <<: *volume
    state: [creating, bound, unbound, deleted, deleting]
    storageclass: []
    kind: [directory, block, isolated]
  croft_volume_condition:
    <<: *volume
    reason:
      - VolumeDataMissing
      - VolumeFull
      - VolumeOutOfInodes
      - VolumeQuotaEscaped
      - VolumeQuotaRepaired
      - VolumeQuotaStolen
      - VolumeSetAside
  croft_volume_io_bytes_total: &volume-io { <<: *volume, direction: &directions [read, write] }
  croft_volume_io_operations_total: *volume-io
  croft_volume_io_seconds_total: *volume-io
  croft_volume_io_limit_bytes: *volume-io
  croft_volume_io_limit_operations: *volume-io
  croft_volume_pod_io_bytes_total: &pod-io { <<: *volume-io, pod_uid: [] }
  croft_volume_pod_io_operations_total: *pod-io
  croft_pool_io_bytes_total: &pool-io { pool: [], direction: *directions }
  croft_pool_io_operations_total: *pool-io
  croft_pool_io_seconds_total: *pool-io
  croft_pool_healthy: &pool { pool: [] }
  croft_pool_retired: *pool
  croft_pool_size_bytes: *pool
  croft_pool_used_bytes: *pool
  croft_pool_promised_bytes: *pool
  croft_pool_available_bytes: *pool
  croft_pool_snapshot_bytes: *pool
  croft_pool_snapshots: { pool: [], state: [ready, unfinished, damaged] }
  croft_pool_condition: { pool: [], reason: [ManyAllocationGroups, PoolFull, PoolResizeFailed, PoolUnusable] }
  croft_operation_failures_total:
    operation: &operations [provision, grow, modify, delete, reconcile, publish, unpublish, stats, expand, snapshot, delete_snapshot, send, receive]
    reason: [refused, no_room, pool_unavailable, not_enforced, not_found, damaged, busy, io, api, precondition]
  local_volume_provisioner_persistentvolume_capacity_bytes: &mode { mode: [] }
  local_volume_provisioner_persistentvolume_discovery_total: *mode
  local_volume_provisioner_persistentvolume_delete_total: &cleaning { mode: [], type: [job, process] }
  local_volume_provisioner_persistentvolume_delete_failed_total: *cleaning
  local_volume_provisioner_proctable_running: {}
  local_volume_provisioner_proctable_succeeded: {}
  local_volume_provisioner_proctable_failed: {}

# Each of these stands for NAME_count, NAME_sum and NAME_bucket.
histograms:
  croft_operation_duration_seconds: { operation: *operations }
  local_volume_provisioner_persistentvolume_discovery_duration_seconds: *mode
  local_volume_provisioner_persistentvolume_delete_duration_seconds:
    <<: *cleaning
    capacity: []
    cleanup_command: []

crash-dir: /run/croft-crash
# What `croft crash-points` lists.
crash-points:
  - create-admitted
  - create-record-staged
  - create-record-written
  - create-limit-set
  - create-directory-made
  - create-directory-tagged
  - create-directory-synced
  - create-file-made
  - create-file-formatted
  - create-file-allocated
  - create-root-owned
  - create-completion-staged
  - create-record-completed
  - create-pv-created
  - create-pv-uid-staged
  - create-pv-recorded
  - expand-announced
  - expand-record-staged
  - expand-record-written
  - expand-limit-set
  - expand-file-allocated
  - expand-file-extended
  - expand-filesystem-grown
  - expand-pv-patched
  - expand-claim-finished
  - publish-device-attached
  - publish-checked
  - publish-target-made
  - publish-mount-prepared
  - publish-mounted
  - unpublish-checked
  - unpublish-unmounted
  - unpublish-device-released
  - unpublish-target-removed
  - delete-confirmed
  - delete-mark-staged
  - delete-marked
  - delete-tree-begun
  - delete-tree-removed
  - delete-limit-cleared
  - delete-record-removed
  - delete-pv-deleted
  - clone-steered
  - clone-source-protected
  - clone-record-written
  - clone-tree-begun
  - clone-copied
  - clone-completed
  - clone-source-released
  - clean-release-recorded
  - clean-confirmed
  - clean-tree-begun
  - clean-emptied
  - clean-device-wiped
  - clean-synced
  - clean-recorded
  - clean-pv-deleted
  - clean-offer-recorded
  - clean-pv-created
  - snapshot-claimed
  - snapshot-record-written
  - snapshot-copied
  - snapshot-completed
  - pause-copy-begun
  - pause-watchdog-started
  - pause-requested
  - pause-frozen
  - pause-caught-up
  - pause-ended
  - restore-steered
  - restore-record-written
  - restore-copied
  - restore-completed
  - discard-confirmed
  - discard-marked
  - discard-removed
  - send-begun
  - hold-recorded
  - send-fenced
  - send-finished
  - receive-record-written
  - receive-begun
  - receive-synced
  - receive-sealed
  - activate-begun
  - activate-record-written
  - activate-renamed
  - activate-finished
  - retire-record-written
  - retire-renamed
  - retire-finished
  - fetch-record-written
  - fetch-completed
  - format-record-written
  - format-filesystem-made
  - format-record-completed
  - format-labelled
  - format-mounted
