# yaml-language-server: $schema=../schema.json
about: While a copy is under way the clone is unbound and a directory source is not published, and a source in use is never frozen.
tags: [clone, crash, slow]
anchors:
  - &halted { node: a, run: test -e /run/croft-crash/clone-copied.reached }
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: own, size: 300Mi, class: isolated, node: a }
  - expect-claim: { name: dir, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: dir, path: file, size: 1Mi }

  - arm-crash: { node: a, point: clone-copied }
  - claim: { name: dir-copy, size: 8Mi, from: dir }
  - expect-output: *halted
  - pod: { name: early, mounts: { /dir: dir }, wait: false }
  - expect-pod: { name: early, node: a }
  - expect-output: { node: a, run: 'grep "/$VOLUME_dir/mount " /proc/1/mountinfo', status: 1, for: 12s }
  - expect-volume: { claim: dir-copy, exists: false, within: 0 }
  - delete: { pod: early, wait: false }
  - kill-agent: { node: a, at: clone-copied }
  - expect-claim: { name: dir-copy, phase: Bound, within: 2m }
  - verify: { claim: dir-copy, path: file }

  - pod: { name: app, mounts: { /dir: dir, /own: own } }
  - verify: { pod: app, path: /dir/file }
  - write: { pod: app, path: /own/before, size: 1Mi }
  - arm-crash: { node: a, point: clone-copied }
  - claim: { name: own-copy, size: 300Mi, class: isolated, from: own }
  - expect-output: *halted
  - write: { pod: app, path: /own/during, size: 1Mi }
  - kill-agent: { node: a, at: clone-copied }
  - write: { pod: app, path: /own/after, size: 1Mi }
  - expect-claim: { name: own-copy, phase: Bound }
  - verify: { claim: own-copy, path: before }
