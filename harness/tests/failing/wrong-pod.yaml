# caught: restarts  expected 1, found 0
about: A wrong expectation of a pod is noticed.
steps:
  - pod: { name: app }
  - exec: { pod: app, run: 'echo "$1"; exit 3', args: ["$(reboot); `reboot`"], status: 3, output: "$(reboot); `reboot`" }
  - expect-pod: { name: app, restarts: 1, within: 0 }
