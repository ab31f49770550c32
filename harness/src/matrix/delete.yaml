steps:
  - claim: { name: other, size: 4Mi, node: a }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: other, phase: Bound }
  - expect-claim: { name: data, phase: Bound }
  - on-node: { node: a, run: 'cd "/var/lib/croft/volumes/$VOLUME_data" && mkdir -p a/b c && touch a/1 a/b/2 c/3' }
  - write: { claim: data, path: a/b/file, size: 1Mi }
  - write: { claim: other, path: kept, size: 1Mi }
  # ARM
  - delete: { claim: data }
  # CRASH
  - expect-volume: { claim: data, exists: false, on-disk: false }
  - verify: { claim: other, path: kept }
  # The next volume may reuse the project ID that was just freed, and must start with no usage.
  - claim: { name: next, size: 2Mi, node: a }
  - expect-claim: { name: next, phase: Bound }
  - expect-quota: { claim: next, limit: 2Mi, used: 0, inodes: 1, within: 0 }
  - expect-pool: { node: a, volumes: 2, promised: 6Mi, within: 0 }
