# yaml-language-server: $schema=../schema.json
about: However many PVCs race for a pool, it takes as many as fit and no more.
tags: [capacity]
anchors:
  # With its inodes each takes 3.75Gi, so five fit in 20Gi.
  - &racer { size: 3Gi, node: a }
steps:
  - claim: { <<: *racer, name: c1 }
  - claim: { <<: *racer, name: c2 }
  - claim: { <<: *racer, name: c3 }
  - claim: { <<: *racer, name: c4 }
  - claim: { <<: *racer, name: c5 }
  - claim: { <<: *racer, name: c6 }
  - claim: { <<: *racer, name: c7 }
  - claim: { <<: *racer, name: c8 }
  - claim: { <<: *racer, name: c9 }
  - expect-pool: { node: a, volumes: 5, promised: 15Gi, within: 1m, for: 3s }
