# yaml-language-server: $schema=../schema.json
about: A pod that is not root can write, with and without fsGroup and subPath.
tags: [mount]
steps:
  - claim: { name: plain, size: 8Mi }
  - claim: { name: grouped, size: 8Mi }
  - pod: { name: plain, user: 1000, wait: false, mounts: { /all: plain, /part: { claim: plain, sub-path: db } } }
  - pod: { name: grouped, user: 1000, fs-group: 2000, mounts: { /all: grouped, /part: { claim: grouped, sub-path: db } } }
  - write: { pod: plain, path: /all/file, size: 1Mi }
  - write: { pod: plain, path: /part/file, size: 1Mi }
  - write: { pod: grouped, path: /all/file, size: 1Mi }
  - write: { pod: grouped, path: /part/file, size: 1Mi }
  - exec: { pod: grouped, run: "stat -c %u:%g /part/file", output: "1000:2000" }
  - verify: { claim: plain, path: db/file }
  - verify: { claim: grouped, path: db/file }
