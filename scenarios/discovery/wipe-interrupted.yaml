# yaml-language-server: $schema=../schema.json
about: A raw device whose wipe a power cut interrupts is wiped in full before the next pod reads it.
tags: [discovery, crash, slow]
nodes:
  a:
    disks:
      raw: { size: 64Mi, format: raw, path: /mnt/blocks/raw }
agent:
  discovery:
    classes:
      local-blocks: { blockCleanerCommand: [/scripts/shred.sh, "12"] }
anchors:
  - &container { name: main, image: $(TOOLS_IMAGE), command: [sleep, infinity], volumeDevices: [{ name: disk, devicePath: /dev/raw }] }
steps:
  - claim: { name: first, size: 1Mi, class: local-blocks, spec: { volumeMode: Block, volumeName: $(DISK_raw) } }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: first }
      spec:
        terminationGracePeriodSeconds: 1
        containers: [*container]
        volumes: [{ name: disk, persistentVolumeClaim: { claimName: first } }]
  - expect-pod: { name: first, ready: true }
  - exec: { pod: first, run: echo secret | dd of=/dev/raw bs=1M seek=60 conv=fsync }
  - delete: { pod: first }
  - delete: { claim: first }
  - expect-agent: { node: a, log: erasing the device }
  - power-cut: { node: a }
  - expect-volume: { claim: first, phase: Released }
  - power-on: { node: a }
  - expect-volume: { claim: first, phase: Available, within: 3m }
  - expect-metric:
      node: a
      name: local_volume_provisioner_persistentvolume_delete_duration_seconds_count
      labels: { mode: Block, type: process, capacity: 500G, cleanup_command: /scripts/shred.sh }
      value: 1

  - claim: { name: second, size: 1Mi, class: local-blocks, spec: { volumeMode: Block, volumeName: $(DISK_raw) } }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: second }
      spec:
        terminationGracePeriodSeconds: 1
        containers: [*container]
        volumes: [{ name: disk, persistentVolumeClaim: { claimName: second } }]
  - expect-pod: { name: second, ready: true }
  - exec: { pod: second, run: cmp -n 67108864 /dev/raw /dev/zero }
