steps:
  - claim: { name: data, size: 4Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  # ARM
  - pod: { name: app, mounts: { /data: data }, wait: false }
  # CRASH
  - expect-pod: { name: app, ready: true, within: 3m }
  - verify: { pod: app, path: /data/kept }
  - write: { pod: app, path: /data/more, size: 4Mi, fails: ENOSPC }
  - expect-quota: { claim: data, limit: 4Mi, inode-limit: 2048, within: 0 }
  - expect-output: { node: a, run: 'grep -c "/$VOLUME_data/mount " /proc/1/mountinfo', output: 1, within: 0 }
