steps:
  - claim: { name: data, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  # ARM
  # The bound is far longer than the scenario, so only the crash can end the pause.
  - snapshot: { name: first, claim: data, parameters: { maxPause: 1h }, wait: false }
  # CRASH
  - expect-snapshot: { name: first, ready: true, within: 3m }
  - expect-output: { node: a, run: "! cat /sys/fs/cgroup/kubepods/*/pod*/cgroup.freeze | grep 1", within: 0 }
  - expect-output: { node: a, run: ls /sys/fs/cgroup | grep -c croft-paused, status: 1, output: "0", within: 0 }
  - expect-pod: { name: app, ready: true, within: 3m }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - claim: { name: copy, size: 8Mi, restore: first }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: kept }
