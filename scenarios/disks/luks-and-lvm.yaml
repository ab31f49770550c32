# yaml-language-server: $schema=../schema.json
about: Pools on LUKS and on LVM outlast a reboot, give no empty stand-in while they are locked, and grow with their device.
tags: [disks, crash, slow]
nodes:
  a:
    disks:
      secret: { size: 420Mi, format: raw, path: /dev/disk/by-id/lab-secret }
      plain: { size: 1Gi, format: raw, path: /dev/disk/by-id/lab-plain }
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: secure, type: device, path: /mnt/secure, devices: [/dev/mapper/croft-secure] }
    - { name: lvm, type: device, path: /mnt/lvm, devices: [/dev/mapper/data-croft] }
steps:
  # The lab's nodes have no udev, and an emulated one would take minutes over a real key derivation.
  - on-node:
      node: a
      run: |
        export DM_DISABLE_UDEV=1
        modprobe -a dm_mod dm_crypt
        head -c 32 /dev/urandom >"/var/lib/$NAMESPACE.key"
        cryptsetup luksFormat --batch-mode --pbkdf pbkdf2 --pbkdf-force-iterations 1000 /dev/disk/by-id/lab-secret "/var/lib/$NAMESPACE.key"
        cryptsetup open --key-file "/var/lib/$NAMESPACE.key" /dev/disk/by-id/lab-secret croft-secure
        vgcreate data "$(realpath /dev/disk/by-id/lab-plain)"
        lvcreate --name croft --size 400M data
      undo: |
        export DM_DISABLE_UDEV=1
        rm -f "/var/lib/$NAMESPACE.key"
        for name in croft-secure data-croft; do dmsetup remove --deferred "$name" || true; done
  - class: { name: secure, parameters: { pool: secure } }
  - class: { name: lvm, parameters: { pool: lvm } }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 3, within: 2m }
  - claim: { name: secret, size: 8Mi, class: secure }
  - claim: { name: plain, size: 8Mi, class: lvm }
  # kubelet retries a volume for one of its pods at a time, so a pod that shared one could get no turn.
  - claim: { name: other, size: 8Mi, class: secure }
  - pod: { name: app, mounts: { /secret: secret, /plain: plain } }
  - pod: { name: leaver, node: a, mounts: { /other: other } }
  - write: { pod: app, path: /secret/kept, size: 1Mi }
  - write: { pod: app, path: /plain/kept, size: 1Mi }

  - reboot: { node: a }
  - expect-event: { pod: app, reason: FailedMount, contains: attach or unlock the disk, within: 3m }
  - expect-pod: { name: app, ready: false }
  - on-node: { node: a, run: 'find /mnt/secure /mnt/lvm -mindepth 2', output: "" }
  - croft: { args: [disks, --node, $(NODE_a)], contains: [it holds LUKS, it holds LVM] }
  - on-host:
      run: kubectl-croft replace-pool "$NODE_a" "$(kubectl-croft pools secure -o name | cut -d/ -f2)" --yes
      status: 1
      contains: and is not open
  - expect-event: { pod: leaver, reason: FailedMount, contains: attach or unlock the disk }
  - delete: { pod: leaver }

  - on-node:
      node: a
      run: |
        export DM_DISABLE_UDEV=1
        modprobe -a dm_mod dm_crypt
        vgchange --activate y data
        cryptsetup open --key-file "/var/lib/$NAMESPACE.key" /dev/disk/by-id/lab-secret croft-secure
  - expect-pod: { name: app, ready: true, within: 4m }
  - verify: { pod: app, path: /secret/kept }
  - verify: { pod: app, path: /plain/kept }

  - resize: { claim: plain, size: 500Mi }
  - expect-event: { claim: plain, reason: VolumeResizeFailed, contains: not enough space }
  - on-node: { node: a, run: DM_DISABLE_UDEV=1 lvextend --size 900M data/croft }
  - expect-claim: { name: plain, capacity: 500Mi, within: 2m }
  - verify: { pod: app, path: /plain/kept }
