# yaml-language-server: $schema=../schema.json
about: Unattended release takes only the named classes of a deleted Node, after the delay, and an API outage releases nothing.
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
  - write: { claim: cache, path: file, size: 1Mi }
  - expect-object: { kind: Deployment, name: croft-release, namespace: croft, matches: { status: { readyReplicas: 1 } } }

  - delete-node: { node: node2 }
  - stop-api: {}
  - expect-output: { node: node2, run: "test -d /var/lib/croft/volumes/$VOLUME_cache", for: 22s }
  - start-api: {}
  - expect-claim: { name: cache, phase: Bound, for: 10s }
  - expect-volume: { claim: cache, exists: false, on-disk: true, within: 90s }
  - expect-object: { claim: cache, absent: true }
  - expect-claim: { name: precious, phase: Bound, for: 3s }
  - expect-claim: { name: near, phase: Bound }

  - register-node: { node: node2 }
  - expect-croft: { args: [volumes], contains: Orphaned, within: 2m }
  - croft: { args: [undelete, $(VOLUME_cache), --yes] }
  - verify: { claim: cache, path: file }
