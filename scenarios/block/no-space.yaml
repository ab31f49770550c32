# yaml-language-server: $schema=../schema.json
about: On an overcommitted pool, a preallocation that fails says so and gives all its space back.
tags: [block, capacity, slow]
nodes:
  a: { disk: 400Mi }
agent:
  pools: [{ name: default, type: filesystem, path: /var/lib/croft, overcommit: 4 }]
steps:
  - claim: { name: huge, size: 600Mi, block: true, node: a }
  - expect-event: { claim: huge, reason: ProvisioningFailed, contains: cannot preallocate }
  - expect-volume: { claim: huge, exists: false, on-disk: false }
  - delete: { claim: huge }
  # The filesystem has about 300Mi.
  - claim: { name: data, size: 200Mi, block: true, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, size: 1Mi }

  - resize: { claim: data, size: 600Mi }
  - expect-event: { claim: data, reason: VolumeResizeFailed, contains: cannot preallocate }
  - expect-claim: { name: data, capacity: 200Mi }
  - expect-quota: { claim: data, limit: 200Mi, used: { at-most: 201Mi } }
  - expect-output: { node: a, run: 'test "$(stat -f -c %a /var/lib/croft)" -gt $((64 * 256))' }
  - verify: { claim: data }
