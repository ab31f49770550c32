# yaml-language-server: $schema=../schema.json
about: A PVC shrinks under its own name with its data, never below what it holds, and an interrupted shrink is finished by a rerun.
tags: [operate, quota]
steps:
  - claim: { name: data, size: 64Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - patch: { claim: data, merge: { metadata: { labels: { team: blue } } } }
  - write: { claim: data, path: file, size: 12Mi }
  - croft: { args: [shrink, data, 8Mi, --yes], status: 1, contains: the smallest size for that is 12Mi }
  - croft: { args: [shrink, data, 16Mi], input: "n\n", status: 1, contains: [from 64Mi to 16Mi, nothing was changed] }
  - expect-volume: { claim: data, phase: Bound, capacity: 64Mi, reclaim: Delete }

  - croft: { args: [shrink, data, 16Mi], input: "y\n", interrupt-at: deleted claim }
  - expect-volume: { claim: data, phase: Released, reclaim: Retain, on-disk: true }
  - croft: { args: [shrink, data, 32Mi, --yes], status: 1, contains: is unfinished }
  - croft: { args: [shrink, data, 16Mi, --yes], contains: finish what an earlier run began }
  - expect-object: { claim: data, matches: { metadata: { labels: { team: blue } }, status: { phase: Bound, capacity: { storage: 16Mi } } } }
  - expect-volume: { claim: data, capacity: 16Mi, reclaim: Delete }
  - expect-quota: { claim: data, limit: 16Mi }
  - verify: { claim: data, path: file }
  - write: { claim: data, path: more, size: 5Mi, fails: ENOSPC }
  - resize: { claim: data, size: 24Mi }
  - expect-claim: { name: data, capacity: 24Mi }
