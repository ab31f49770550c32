# caught: in the audit
# caught: leaked PV pvc-
# caught: leaked finalizer on PV pvc-
# caught: example.com/planted
about: A PV that stays behind, and one held by a finalizer, are found.
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: moved, size: 8Mi, node: a, class: keep }
  - claim: { name: held, size: 8Mi, node: a }
  - expect-claim: { name: moved, phase: Bound }
  - expect-claim: { name: held, phase: Bound }
  - patch: { volume: moved, merge: { metadata: { labels: { planted: "true" } } } }
  - patch: { volume: held, merge: { metadata: { labels: { planted: "true" }, finalizers: [example.com/planted, external-provisioner.volume.kubernetes.io/finalizer] } } }
  - delete: { claim: moved }
  - expect-volume: { claim: moved, phase: Released }
  # Clean-up no longer knows it for the scenario's.
  - patch: { volume: moved, merge: { spec: { claimRef: { namespace: elsewhere } } } }
