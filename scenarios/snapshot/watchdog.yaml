# yaml-language-server: $schema=../schema.json
about: A pause ends when the agent hangs, when its whole pod is killed, and when the watchdog is killed with it.
tags: [snapshot, crash, slow]
anchors:
  - &paused { node: a, run: "cat /sys/fs/cgroup/kubepods/*/pod*/cgroup.events | grep 'frozen 1'" }
  - &none-paused "! cat /sys/fs/cgroup/kubepods/*/pod*/cgroup.freeze | grep 1"
  - &hold-kubelet { node: a, run: pkill -STOP -x kubelet, undo: pkill -CONT -x kubelet }
  - &release-kubelet { node: a, run: "! pidof croft && pkill -CONT -x kubelet" }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }

  # The agent halts for ever with the pod paused.
  - arm-crash: { node: a, point: pause-frozen }
  - snapshot: { name: hung, claim: data, parameters: { maxPause: 10s }, wait: false }
  - expect-output: *paused
  - expect-output: { node: a, run: *none-paused, within: 30s }
  - exec: { pod: app, run: touch /data/after-hang }
  - kill-agent: { node: a, at: pause-frozen }
  - expect-snapshot: { name: hung, ready: true, within: 2m }

  # The watchdog ignores SIGTERM, and is held until nothing is left of the agent's pod.
  - arm-crash: { node: a, point: pause-frozen }
  - snapshot: { name: killed, claim: data, parameters: { maxPause: 1h }, wait: false }
  - expect-output: *paused
  - on-node: *hold-kubelet
  - on-node:
      node: a
      run: |
        pkill -TERM -x pause-watchdog
        pkill -STOP -x pause-watchdog
        dirname "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(pidof croft)/cgroup")" >/run/agent-pod
      undo: rm /run/agent-pod && pkill -CONT -x pause-watchdog || true
  - kill-agent: { node: a, at: pause-frozen, wait: false }
  - on-node: { node: a, run: echo 1 >"$(cat /run/agent-pod)/cgroup.kill" }
  - expect-output: { node: a, run: grep 'populated 0' "$(cat /run/agent-pod)/cgroup.events" }
  - expect-output: *paused
  - on-node: { node: a, run: pkill -CONT -x pause-watchdog }
  - expect-output: { node: a, run: *none-paused, within: 10s }
  - arm-crash: { node: a, point: pause-frozen }
  - on-node: *release-kubelet

  # With both dead, the next agent resumes the pod.
  - expect-output: { <<: *paused, within: 2m }
  - on-node: *hold-kubelet
  - on-node: { node: a, run: pkill -KILL -x pause-watchdog }
  - kill-agent: { node: a, at: pause-frozen, wait: false }
  - expect-output: { <<: *paused, for: 2s }
  - on-node: *release-kubelet
  - expect-snapshot: { name: killed, ready: true, within: 2m }
  - expect-output: { node: a, run: *none-paused }
  - exec: { pod: app, run: touch /data/after-kills }
  - expect-pod: { name: app, restarts: 0 }
