steps:
  - claim: { name: data, size: 4Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  # ARM
  - delete: { pod: app, wait: false }
  # CRASH
  - expect-object: { pod: app, absent: true, within: 3m }
  - expect-output: { node: a, run: 'grep "$VOLUME_data" /proc/1/mountinfo', status: 1 }
  - verify: { claim: data, path: kept }
  - expect-quota: { claim: data, limit: 4Mi, used: 1Mi, inode-limit: 2048, within: 0 }
