# yaml-language-server: $schema=../schema.json
about: A volume's limits outlast a killed agent, a reset cgroup, a reboot, a move and undelete, and its loop device's next volume has none.
tags: [io, attributes-class, crash, move, slow]
nodes: { a: {}, b: {} }
anchors:
  - &class { apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: croft.local }
  - &kernel-limits { node: a, run: "cut -d' ' -f2- /sys/fs/cgroup/kubepods/io.max" }
  - &limited rbps=max wbps=max riops=500 wiops=max
steps:
  - apply: { <<: *class, metadata: { name: $(NAMESPACE)-slow }, parameters: { readIOPS: "500" } }
  - class: { name: isolated, parameters: { isolation: image, keepDeletedFor: 1h } }
  - claim: { name: data, size: 300Mi, class: isolated, node: a, spec: { volumeAttributesClassName: $(NAMESPACE)-slow } }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - kill-agent: { node: a }
  - on-node: { <<: *kernel-limits, output: *limited }
  - on-node: { node: a, run: 'cd /sys/fs/cgroup/kubepods && echo "$(cut -d" " -f1 io.max) riops=max" >io.max' }
  - expect-output: { <<: *kernel-limits, output: *limited }
  - reboot: { node: a }
  - expect-pod: { name: app, ready: true, within: 3m }
  - verify: { pod: app, path: /data/kept }
  - on-node: { <<: *kernel-limits, output: *limited }
  - on-node: { node: a, run: 'cut -d" " -f1 /sys/fs/cgroup/kubepods/io.max >/run/limited' }

  - delete: { pod: app }
  - croft: { args: [move, data, --to, $(NODE_b), --keep, 0s, --yes] }
  - pod: { name: moved, mounts: { /data: data } }
  - on-node: { <<: *kernel-limits, node: b, output: *limited }
  - expect-object: { volume: data, matches: { spec: { volumeAttributesClassName: $(NAMESPACE)-slow } }, within: 0 }
  - croft: { args: [volumes, data, --describe], contains: [readIOPS=500, moved] }

  # A limit that a crash has left on the free device does not reach its next volume.
  - claim: { name: next, size: 300Mi, class: isolated, node: a }
  - expect-claim: { name: next, phase: Bound }
  - arm-crash: { node: a, point: publish-mounted }
  - pod: { name: next, mounts: { /data: next }, wait: false }
  - kill-agent: { node: a, at: publish-mounted, wait: false }
  - on-node: { node: a, run: 'test -s "/sys/dev/block/$(cat /run/limited)/loop/backing_file" && echo "$(cat /run/limited) riops=500" >/sys/fs/cgroup/kubepods/io.max' }
  - expect-pod: { name: next, ready: true, within: 3m }
  - on-node: { <<: *kernel-limits, output: "" }

  - delete: { pod: moved }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false }
  - croft: { args: [undelete, $(VOLUME_data), --yes] }
  - expect-object: { claim: data, matches: { status: { phase: Bound, currentVolumeAttributesClassName: $(NAMESPACE)-slow } } }
  - delete: { pod: next }
  - delete: { claim: data }
  - delete: { claim: next }
  - expect-volume: { claim: data, exists: false }
  - expect-volume: { claim: next, exists: false }
  - croft: { args: [purge, $(VOLUME_data), --yes] }
  - croft: { args: [purge, $(VOLUME_next), --yes] }
