# caught: step 3 of 3
# caught: expected exit status 0, found exit status 1: no
about: Arguments reach a pod as data, and a script that fails there is noticed.
steps:
  - pod: { name: app }
  - exec: { pod: app, run: 'echo "$1"; exit 3', args: ["$(reboot); `reboot`"], status: 3, output: "$(reboot); `reboot`" }
  - exec: { pod: app, run: echo no; false; echo yes }
