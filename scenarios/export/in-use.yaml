# yaml-language-server: $schema=../schema.json
about: An export of a volume that a pod keeps writing to is one instant, goes through a pipe, and leaves nothing on the node if it is interrupted.
tags: [export, slow]
steps:
  - claim: { name: data, size: 64Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/middle, size: 8Mi }
  # At any instant, the first file has as many lines as the last, or one more.
  - exec:
      pod: app
      run: |
        exec >/dev/null 2>&1
        while echo >>/data/first && echo >>/data/last; do sleep 0.05; done &
  - on-host:
      run: |
        kubectl-croft export data -f - --max-pause 1m --bandwidth 2Mi --yes 2>log | tar -x
        grep -q 'exported 8' log
        ahead=$(($(wc -l <first) - $(wc -l <last)))
        [ -s last ] && [ "$ahead" -ge 0 ] && [ "$ahead" -le 1 ]
  - croft: { args: [export, data, -f, data.tar, --max-pause, 1m, --bandwidth, 64Ki, --yes], interrupt-at: " left" }
  - on-host: { run: test ! -e data.tar }
  - expect-output: { node: a, run: ls /var/lib/croft/snapshots/volumes | wc -l, output: "0" }
  - write: { pod: app, path: /data/middle, size: 8Mi }
