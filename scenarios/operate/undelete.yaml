# yaml-language-server: $schema=../schema.json
about: A deleted volume of a StorageClass with keepDeletedFor comes back with its PVC, even if that is interrupted, until it is purged.
tags: [operate, reclaim]
steps:
  # The time left is rounded down, so with this duration it reads 3h however fast the steps run.
  - class: { name: careful, parameters: { keepDeletedFor: 3h30m } }
  - claim: { name: data, size: 8Mi, class: careful, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: true }
  - croft: { args: [volumes], contains: Deleted (3h left) }

  - croft: { args: [undelete, $(VOLUME_data), --dry-run], contains: nothing was changed }
  - expect-volume: { claim: data, exists: false }
  - croft: { args: [undelete, $(VOLUME_data), --yes], interrupt-at: saved the job }
  - croft: { args: [undelete, $(VOLUME_data), --yes] }
  - expect-volume: { claim: data, phase: Bound, capacity: 8Mi, reclaim: Delete }
  - verify: { claim: data, path: file }

  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: true }
  - croft: { args: [purge, $(VOLUME_data), --yes] }
  - expect-volume: { claim: data, on-disk: false }
