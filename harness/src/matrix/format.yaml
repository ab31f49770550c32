nodes:
  a: { disks: { raw: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-raw } } }
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: disks, type: device, path: /mnt/croft, devices: [/dev/disk/by-id/lab-*], nodeSelector: { lab: disks } }
steps:
  - class: { name: disks, parameters: { pool: disks } }
  # ARM
  - patch: { node: a, merge: { metadata: { labels: { lab: disks } } } }
  # CRASH
  - expect-croft: { args: [pools, disks, --node, $(NODE_a)], contains: Ready, within: 2m }
  - claim: { name: data, size: 8Mi, class: disks, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - write: { claim: data, path: more, size: 8Mi, fails: ENOSPC }
  - on-node:
      node: a
      run: |
        blkid -p -s LABEL -o value /dev/disk/by-id/lab-raw
        ls "/var/lib/$NAMESPACE/devices" | wc -l
      output: "croft-pool\n1"
  # The next agent mounts the disk, and must not format it again.
  - stop-agent: { node: a }
  - on-node: { node: a, run: umount /dev/disk/by-id/lab-raw }
  - start-agent: { node: a }
  - expect-croft: { args: [pools, disks, --node, $(NODE_a)], contains: Ready, within: 2m }
  - verify: { claim: data, path: kept }
