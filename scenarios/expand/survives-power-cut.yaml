# yaml-language-server: $schema=../schema.json
about: A full volume refuses writes, expands in place, and keeps its synced data and its limit through a power cut.
tags: [quota, crash, slow]
nodes:
  a: { disk: 1Gi }
steps:
  - claim: { name: data, size: 64Mi }
  - expect-claim: { name: data, phase: Pending, for: 3s } # no consumer yet
  - pod: { name: db, node: a, mounts: { /data: data } }
  - expect-claim: { name: data, phase: Bound, node: a }

  - write: { pod: db, path: /data/kept, size: 48Mi }
  - write: { pod: db, path: /data/more, size: 32Mi, fails: ENOSPC }
  - resize: { claim: data, size: 128Mi }
  - expect-claim: { name: data, capacity: 128Mi, within: 2m }
  - write: { pod: db, path: /data/more, size: 32Mi }

  - power-cut: { node: a }
  - power-on: { node: a }
  - verify: { pod: db, path: /data/kept }
  - expect-quota: { claim: data, limit: 128Mi, used: { at-least: 80Mi } }
  - write: { pod: db, path: /data/past, size: 64Mi, fails: ENOSPC }

  - delete: { pod: db }
  - delete: { claim: data }
  - expect-pool: { node: a, volumes: 0, promised: 0 }
