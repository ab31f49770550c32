# yaml-language-server: $schema=../schema.json
about: A generic ephemeral volume is made with its pod and deleted with it.
tags: [provision]
steps:
  - pod: { name: job, mounts: { /scratch: { claim: scratch, ephemeral: 8Mi } } }
  - expect-claim: { name: job-scratch, phase: Bound, capacity: 8Mi }
  - write: { pod: job, path: /scratch/file, size: 1Mi }
  - verify: { claim: job-scratch, path: file }
  - delete: { pod: job }
  - expect-volume: { claim: job-scratch, exists: false, on-disk: false }
