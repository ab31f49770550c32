# yaml-language-server: $schema=../schema.json
about: Every spelling of a size is read exactly, and rounded up once to whole blocks.
tags: [provision, quota]
steps:
  - claim: { name: fraction, size: 0.125Gi, node: a }
  - claim: { name: decimal, size: 10M, node: a }
  - claim: { name: exponent, size: 5e6, node: a }
  - claim: { name: milli, size: 4096001m, node: a }
  - claim: { name: byte, size: 1, node: a }
  - expect-claim: { name: fraction, capacity: 128Mi }
  - expect-claim: { name: decimal, capacity: 10002432 }
  - expect-claim: { name: exponent, capacity: 5001216 }
  - expect-claim: { name: milli, capacity: 8Ki }
  - expect-claim: { name: byte, capacity: 4Ki }
  - expect-quota: { claim: fraction, limit: 128Mi, inode-limit: 65536 }
  - expect-quota: { claim: decimal, limit: 10002432 }
  - expect-quota: { claim: byte, limit: 4Ki, inode-limit: 1024 }
