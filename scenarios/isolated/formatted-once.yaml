# yaml-language-server: $schema=../schema.json
about: An isolated volume keeps its filesystem through an agent restart and a power cut, and one that is unreadable is not formatted again.
tags: [isolated, crash, slow]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: data, size: 300Mi, class: isolated }
  - claim: { name: blanked, size: 300Mi, class: isolated, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 4Mi }
  - expect-claim: { name: blanked, phase: Bound }
  - on-node: { node: a, run: 'dd if=/dev/zero of="/var/lib/croft/volumes/$VOLUME_blanked/image" bs=4k count=1 conv=notrunc,fsync' }

  - kill-agent: { node: a }
  - pod: { name: stuck, mounts: { /data: blanked }, wait: false }
  - resize: { claim: data, size: 400Mi }
  - expect-claim: { name: data, capacity: 400Mi }
  - exec: { pod: app, run: xfs_io -f -c 'falloc 0 256m' /data/ballast }
  - expect-event: { pod: stuck, reason: FailedMount, contains: rpc error }
  - delete: { pod: stuck }

  - power-cut: { node: a }
  - power-on: { node: a }
  - verify: { pod: app, path: /data/kept }
  - expect-volume: { claim: data, loops: 1 }
  - expect-quota: { claim: data, limit: 400Mi }
  - on-node: { node: a, run: 'cmp -n 4096 /dev/zero "/var/lib/croft/volumes/$VOLUME_blanked/image"' }
  - expect-volume: { claim: blanked, loops: 0 }
