# yaml-language-server: $schema=../schema.json
about: A paused pod runs again when the agent is killed at any point of a pause, before any new agent has started.
tags: [snapshot, crash, slow]
anchors:
  - &reached { node: a, run: ls /run/croft-crash/*.reached }
  # While kubelet is stopped no new agent starts, so only the watchdog can end the pause.
  - &hold-kubelet { node: a, run: pkill -STOP -x kubelet, undo: pkill -CONT -x kubelet }
  - &release-kubelet { node: a, run: "! pidof croft && pkill -CONT -x kubelet" }
  - &paused { node: a, run: "cat /sys/fs/cgroup/kubepods/*/pod*/cgroup.events | grep 'frozen 1'" }
  - &running
    node: a
    within: 10s
    run: |
      ! cat /sys/fs/cgroup/kubepods/*/pod*/cgroup.freeze | grep 1 || exit
      before=$(wc -l <"/var/lib/croft/volumes/$VOLUME_data/beats")
      sleep 2
      test "$(wc -l <"/var/lib/croft/volumes/$VOLUME_data/beats")" -gt "$before"
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - exec: { pod: app, run: "while sleep 0.5; do echo >>/data/beats; done >/dev/null 2>&1 &" }
  - arm-crash: { node: a, point: pause-copy-begun }
  # The bound is far longer than the scenario. Each new agent begins this snapshot again.
  - snapshot: { name: first, claim: data, parameters: { maxPause: 1h }, wait: false }

  - expect-output: *reached
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-copy-begun, wait: false }
  - expect-output: *running
  - arm-crash: { node: a, point: pause-watchdog-started }
  - on-node: *release-kubelet

  - expect-output: *reached
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-watchdog-started, wait: false }
  - expect-output: *running
  - arm-crash: { node: a, point: pause-requested }
  - on-node: *release-kubelet

  - expect-output: *reached
  - expect-output: *paused
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-requested, wait: false }
  - expect-output: *running
  - arm-crash: { node: a, point: pause-frozen }
  - on-node: *release-kubelet

  - expect-output: *reached
  - expect-output: *paused
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-frozen, wait: false }
  - expect-output: *running
  - arm-crash: { node: a, point: pause-caught-up }
  - on-node: *release-kubelet

  - expect-output: *reached
  - expect-output: *paused
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-caught-up, wait: false }
  - expect-output: *running
  - arm-crash: { node: a, point: pause-ended }
  - on-node: *release-kubelet

  - expect-output: *reached
  - on-node: *hold-kubelet
  - kill-agent: { node: a, at: pause-ended, wait: false }
  - expect-output: *running
  - on-node: *release-kubelet

  - expect-snapshot: { name: first, ready: true, within: 2m }
  - expect-pod: { name: app, restarts: 0 }
  - claim: { name: copy, size: 8Mi, restore: first }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: kept }
