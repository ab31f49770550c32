# yaml-language-server: $schema=../schema.json
about: A VolumeAttributesClass limits a block volume from its creation, changes under a running pod with the resizer's status and events, and is refused for a directory.
tags: [io, attributes-class]
alone: true
anchors:
  - &class { apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: croft.local }
  - &kernel-limits { node: a, run: "cut -d' ' -f2- /sys/fs/cgroup/kubepods/io.max" }
steps:
  - apply: { <<: *class, metadata: { name: $(NAMESPACE)-slow }, parameters: { readIOPS: "100", writeBandwidth: 1Mi } }
  - apply: { <<: *class, metadata: { name: $(NAMESPACE)-free }, parameters: { readIOPS: unlimited } }
  - apply: { <<: *class, metadata: { name: $(NAMESPACE)-wrong }, parameters: { iops: "1" } }
  - claim: { name: raw, size: 8Mi, block: true, node: a, spec: { volumeAttributesClassName: $(NAMESPACE)-slow } }
  - pod: { name: app, devices: { /dev/data: raw } }
  - on-node: { <<: *kernel-limits, output: rbps=max wbps=1048576 riops=100 wiops=max }
  - expect-object: { claim: raw, matches: { status: { currentVolumeAttributesClassName: $(NAMESPACE)-slow } } }

  - patch: { claim: raw, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-wrong } } }
  - expect-event: { claim: raw, reason: VolumeModifyFailed, contains: unknown parameter "iops" }
  - expect-object:
      claim: raw
      matches:
        status:
          modifyVolumeStatus: { status: Infeasible, targetVolumeAttributesClassName: $(NAMESPACE)-wrong }
          conditions: [{ type: ModifyingVolume }, { type: ModifyVolumeError }]
  - patch: { claim: raw, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-absent } } }
  - expect-object: { claim: raw, matches: { status: { modifyVolumeStatus: { status: Pending } } } }
  - on-node: { <<: *kernel-limits, contains: riops=100 }

  - patch: { claim: raw, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-free } } }
  - expect-event: { claim: raw, reason: VolumeModifySuccessful }
  - expect-event: { claim: raw, reason: VolumeModify, contains: -free, within: 0 }
  - expect-object:
      claim: raw
      matches: { status: { currentVolumeAttributesClassName: $(NAMESPACE)-free, modifyVolumeStatus: null, conditions: null } }
  - expect-object: { volume: raw, matches: { spec: { volumeAttributesClassName: $(NAMESPACE)-free } }, within: 0 }
  - on-node: { <<: *kernel-limits, output: "" }

  # The limit does not stay with the loop device.
  - patch: { claim: raw, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-slow } } }
  - expect-output: { <<: *kernel-limits, contains: riops=100 }
  - delete: { pod: app }
  - expect-volume: { claim: raw, loops: 0 }
  - on-node: { <<: *kernel-limits, output: "" }

  - claim: { name: copy, size: 8Mi, block: true, from: raw, spec: { volumeAttributesClassName: $(NAMESPACE)-free } }
  - expect-object: { claim: copy, matches: { status: { currentVolumeAttributesClassName: $(NAMESPACE)-free } } }
  - claim: { name: refused, size: 8Mi, node: a, spec: { volumeAttributesClassName: $(NAMESPACE)-slow } }
  - expect-event: { claim: refused, reason: ProvisioningFailed, contains: cannot be done for a directory volume }
  - expect-volume: { claim: refused, exists: false, on-disk: false }
  - claim: { name: directory, size: 8Mi, node: a }
  - expect-claim: { name: directory, phase: Bound }
  - patch: { claim: directory, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-slow } } }
  - expect-object:
      claim: directory
      matches: { status: { currentVolumeAttributesClassName: null, modifyVolumeStatus: { status: Infeasible } } }
  - patch: { claim: directory, merge: { spec: { volumeAttributesClassName: null } } }
  - expect-event: { claim: directory, reason: VolumeModifyCanceled }

  - as-agent:
      on: a
      claim: raw
      subresource: status
      merge: { status: { currentVolumeAttributesClassName: other } }
      denied: an agent may only
