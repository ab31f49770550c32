# yaml-language-server: $schema=../schema.json
about: autoRelease deletes only the named StorageClasses' PVCs and PVs of a deleted Node, after the delay, and finishes after a kill. An API outage triggers nothing.
tags: [operate, crash, slow]
nodes: { node1: {}, node2: {} }
agent:
  storageClasses: [{ name: local }, { name: scratch }]
  autoRelease: { classes: [scratch], after: 20s, interval: 1s, nodeSelector: { kubernetes.io/hostname: node1 } }
steps:
  - claim: { name: cache, size: 8Mi, class: scratch, node: node2 }
  - claim: { name: near, size: 8Mi, class: scratch, node: node1 }
  - claim: { name: precious, size: 8Mi, node: node2 }
  - expect-claim: { name: cache, phase: Bound }
  - expect-claim: { name: precious, phase: Bound }
  - expect-claim: { name: near, phase: Bound }
  - write: { claim: cache, path: file, size: 1Mi }
  - write: { claim: precious, path: file, size: 1Mi }
  # A tenant can forge a PVC's selected node, so that annotation is ignored.
  - patch: { claim: near, merge: { metadata: { annotations: { volume.kubernetes.io/selected-node: node2 } } } }
  # This pauses the work after the PVC is deleted and before the PV is.
  - patch: { claim: cache, merge: { metadata: { finalizers: [kubernetes.io/pvc-protection, example.com/hold] } } }
  - expect-object: { kind: Deployment, name: croft-release, namespace: croft, matches: { status: { readyReplicas: 1 } } }

  - delete-node: { node: node2 }
  - stop-api: {}
  - expect-output: { node: node2, run: "test -d /var/lib/croft/volumes/$VOLUME_cache", for: 22s }
  - start-api: {}
  - expect-claim: { name: cache, phase: Bound, for: 10s }
  - expect-object: { claim: cache, matches: { metadata: { deletionGracePeriodSeconds: 0 } }, within: 90s }
  - on-node: { node: node1, run: 'kill -KILL $(grep -l auto-release $(printf "/proc/%s/cmdline " $(pidof croft)) | cut -d/ -f3)' }
  - patch: { claim: cache, merge: { metadata: { finalizers: null } } }
  - expect-object: { volume: cache, matches: { metadata: { deletionTimestamp: null }, spec: { persistentVolumeReclaimPolicy: Retain } }, for: 5s }
  - expect-volume: { claim: cache, exists: false, on-disk: true, within: 90s }
  - expect-object: { claim: cache, absent: true }
  - expect-claim: { name: precious, phase: Bound, for: 3s }
  - expect-object: { claim: near, matches: { metadata: { deletionTimestamp: null }, status: { phase: Bound } } }

  - register-node: { node: node2 }
  - expect-croft: { args: [volumes], contains: Orphaned, within: 2m }
  - croft: { args: [undelete, $(VOLUME_cache), --yes] }
  - verify: { claim: cache, path: file }
  - verify: { claim: precious, path: file }
