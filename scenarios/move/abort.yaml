# yaml-language-server: $schema=../schema.json
about: A move that is aborted, while it copies or after it has replaced the PV, leaves the volume writable where it was and nothing on the target. Once the copy is writable, it is too late.
tags: [move, crash, slow]
nodes: { a: {}, b: {} }
anchors:
  - &move [move, data, --to, $(NODE_b), --keep, 0s, --yes]
  - &abort [move, data, --abort, --yes]
  - &is-back { name: data, phase: Bound, node: a, within: 0 }
steps:
  - claim: { name: data, size: 16Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 4Mi }
  - croft: { args: *abort, contains: No move of claim }

  - croft: { args: [move, data, --to, $(NODE_b), --bandwidth, 64Ki, --yes], interrupt-at: " left" }
  - croft: { args: [doctor], status: 1, contains: data --abort }
  # An abort can be interrupted too.
  - arm-crash: { node: b, point: delete-tree-removed }
  - start-croft: { args: *abort }
  - kill-agent: { node: b, at: delete-tree-removed }
  - end-croft: { kill: true }
  - croft: { args: *abort }
  - expect-pool: { node: b, volumes: 0 }

  # The original is fenced here, so a pod must not get it.
  - arm-crash: { node: a, point: send-finished }
  - start-croft: { args: *move }
  - kill-agent: { node: a, at: send-finished }
  - end-croft: { kill: true }
  - croft: { args: [export, data, -f, data.tar, --yes], status: 1, contains: it is being moved }
  - pod: { name: app, mounts: { /data: data }, wait: false }
  - expect-event: { pod: app, reason: FailedMount, contains: it is being moved }
  - croft: { args: *abort, contains: aborted the move }
  - expect-pod: { name: app, ready: true, node: a, within: 3m }
  - write: { pod: app, path: /data/kept, size: 4Mi }
  - delete: { pod: app }

  # The power cut comes before the copy's activation is on disk.
  - arm-crash: { node: b, point: activate-begun }
  - start-croft: { args: *move, until: replaced PV }
  - power-cut: { node: b, at: activate-begun }
  - end-croft: { kill: true }
  - expect-claim: { name: data, node: b }
  - power-on: { node: b }
  - croft: { args: *abort, contains: aborted the move }
  - expect-claim: *is-back
  - expect-volume: { claim: data, reclaim: Delete, within: 0 }
  - expect-pool: { node: b, volumes: 0, within: 0 }
  - verify: { claim: data, path: kept }

  - croft: { args: [move, data, --to, $(NODE_b), --keep, 0s, --bandwidth, 64Ki, --yes], interrupt-at: " left" }
  - on-host:
      run: |
        job=$(kubectl -n croft get configmap -o name | grep croft-rebind-)
        kubectl -n croft get "$job" -o json | grep -v '^        "resourceVersion"' >job.json
        kubectl get pvc data -o jsonpath={.metadata.uid} >uid
  - arm-crash: { node: b, point: activate-finished }
  - start-croft: { args: *move }
  - kill-agent: { node: b, at: activate-finished }
  - end-croft: { kill: true }
  - croft: { args: *abort, status: 1, contains: too late to go back }
  - croft: { args: *move, contains: moved to pool }

  # A restore of etcd brings back a job from before the switch.
  - on-host: { run: kubectl create -f job.json }
  - croft: { args: *abort, status: 1, contains: its job was out of date }
  - expect-claim: { name: data, phase: Bound, node: b, within: 0 }
  - on-host: { run: 'test "$(kubectl get pvc data -o jsonpath={.metadata.uid})" = "$(cat uid)"' }
  - verify: { claim: data, path: kept }
  - expect-pool: { node: a, volumes: 0, within: 0 }
