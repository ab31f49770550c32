# yaml-language-server: $schema=../schema.json
about: A PVC's annotation has its existing volume kept after its deletion, within the administrator's bound, and events say for how long and until when.
tags: [reclaim, operate]
agent: { maxKeepDeletedFor: 4h }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - claim: { name: undone, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: undone, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }

  - patch: { claim: undone, merge: &keep { metadata: { annotations: { croft.local/keep-deleted-for: 150m } } } }
  - expect-event: { claim: undone, reason: KeepDeletedForSet, contains: kept for 150m }
  - patch: { claim: undone, merge: { metadata: { annotations: { croft.local/keep-deleted-for: null } } } }
  - expect-event: { claim: undone, reason: KeepDeletedForSet, contains: erased with this claim }
  - delete: { claim: undone }
  - expect-volume: { claim: undone, on-disk: false }

  - patch: { claim: data, merge: { metadata: { annotations: { croft.local/keep-deleted-for: 7d } } } }
  - expect-event: { claim: data, reason: KeepDeletedForRefused, contains: "maxKeepDeletedFor of 4h. Once this claim is deleted, its data is kept for 4h" }
  - patch: { claim: data, merge: *keep }
  - expect-event: { claim: data, reason: KeepDeletedForSet, contains: kept for 150m }
  # A mistake does not shorten the time.
  - patch: { claim: data, merge: { metadata: { annotations: { croft.local/keep-deleted-for: soon } } } }
  - expect-event: { claim: data, reason: KeepDeletedForRefused, contains: 'is "soon"' }

  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: true }
  - expect-objects: { kind: Event, matches: { reason: VolumeKept, involvedObject: { name: data } } }
  # The time left is rounded down, so 150m reads 2h however fast the steps run.
  - croft: { args: [volumes], contains: Deleted (2h left) }
  - croft: { args: [undelete, $(VOLUME_data), --yes] }
  - verify: { claim: data, path: kept }
  - patch: { claim: data, merge: { metadata: { annotations: { croft.local/keep-deleted-for: 0s } } } }
  - expect-event: { claim: data, reason: KeepDeletedForSet, contains: erased with this claim }
