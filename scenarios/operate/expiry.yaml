# yaml-language-server: $schema=../schema.json
about: A deleted volume keeps its space until keepDeletedFor expires, and is then erased, unless it was undeleted.
tags: [operate, reclaim, slow]
steps:
  - class: { name: brief, parameters: { keepDeletedFor: 75s } }
  - claim: { name: old, size: 8Mi, class: brief, node: a }
  - claim: { name: wanted, size: 16Mi, class: brief, node: a }
  - expect-claim: { name: old, phase: Bound }
  - expect-claim: { name: wanted, phase: Bound }
  - write: { claim: wanted, path: file, size: 1Mi }
  - delete: { claim: wanted }
  - delete: { claim: old }
  - expect-volume: { claim: old, exists: false, on-disk: true }
  - expect-pool: { node: a, volumes: 2, promised: 24Mi }

  # It is never given a name that another PVC has.
  - apply:
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: taken }
      spec: { storageClassName: local, volumeName: elsewhere, accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Mi } } }
  - croft: { args: [undelete, $(VOLUME_wanted), --claim, taken, --yes], status: 1, contains: has the volume elsewhere }
  - croft: { args: [undelete, $(VOLUME_wanted), --yes], interrupt-at: secured the data }
  - croft: { args: [undelete, $(VOLUME_wanted), --yes] }
  - expect-volume: { claim: old, on-disk: true }
  - kill-agent: { node: a }
  - expect-volume: { claim: old, on-disk: false, within: 2m }
  - verify: { claim: wanted, path: file }

  - delete: { claim: wanted }
  - expect-volume: { claim: wanted, exists: false, on-disk: true }
  - croft: { args: [purge, $(VOLUME_wanted), --yes] }
