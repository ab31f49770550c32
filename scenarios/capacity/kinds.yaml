# yaml-language-server: $schema=../schema.json
about: Block volumes, isolated volumes and clones are each allocated their size once, whatever blocks they share.
tags: [capacity, block, isolated, clone, slow]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: raw, size: 64Mi, block: true, node: a }
  - claim: { name: own, size: 320Mi, class: isolated, node: a }
  - expect-claim: { name: raw, phase: Bound }
  - claim: { name: copy, size: 64Mi, block: true, from: raw }
  - expect-claim: { name: copy, phase: Bound }
  - expect-pool: { node: a, volumes: 3, promised: 448Mi }
  # Those 448Mi, plus 512 bytes for each of 1024, 5120 and 1024 inodes.
  - expect-metric: { node: a, name: croft_pool_promised_bytes, value: 462336Ki }

  # The pool has 20Gi.
  - claim: { name: half, size: 11Gi, block: true, node: a }
  - expect-claim: { name: half, phase: Bound }
  - expect-metric: { node: a, name: croft_pool_available_bytes, value: { at-least: 7Gi, at-most: 9Gi } }
  - claim: { name: second, size: 11Gi, block: true, node: a }
  - claim: { name: twin, size: 11Gi, block: true, from: half }
  - expect-event: { claim: second, reason: ProvisioningFailed, contains: the largest size that fits }
  - expect-event: { claim: twin, reason: ProvisioningFailed, contains: the largest size that fits }
  - expect-volume: { claim: twin, exists: false, on-disk: false }
  # No other node could create the clone, so it is not returned to the scheduler.
  - expect-object: { claim: twin, matches: { metadata: { annotations: { volume.kubernetes.io/selected-node: $(NODE_a) } } }, for: 3s }
