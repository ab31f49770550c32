# yaml-language-server: $schema=../schema.json
about: A pod that has mapped more of its volume than is unused can overwrite all of it after a snapshot.
tags: [snapshot, quota, slow]
steps:
  - claim: { name: data, size: 32Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 24Mi }
  - exec:
      pod: app
      run: |
        exec >/dev/null 2>&1
        overwrite_later() {
          echo 'mmap 0 24m'
          until [ -e /tmp/go ]; do sleep 1; done
          printf 'mwrite -S 0 0 24m\nmsync -s\n'
        }
        (set +e; overwrite_later | xfs_io /data/file; echo $? >/tmp/status) &
  - expect-output: { pod: app, run: grep /data/file "/proc/$(pidof xfs_io)/maps" }
  - snapshot: { name: first, claim: data, parameters: { maxPause: 1m } }
  - exec: { pod: app, run: touch /tmp/go }
  - expect-output: { pod: app, run: cat /tmp/status, output: "0" }
  - exec: { pod: app, run: cmp -n 25165824 /data/file /dev/zero }
  - claim: { name: copy, size: 32Mi, restore: first }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: file }
