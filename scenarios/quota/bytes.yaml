# yaml-language-server: $schema=../schema.json
about: Root and other users alike are stopped at the limit, df shows it, and a neighbour is unaffected.
tags: [quota]
steps:
  - claim: { name: data, size: 16Mi }
  - claim: { name: neighbour, size: 16Mi }
  - pod: { name: root, mounts: { /data: data, /neighbour: neighbour }, wait: false }
  - pod: { name: user, user: 1000, mounts: { /data: data } }
  - exec: { pod: user, run: "df -Pk /data | awk 'NR == 2 { print $2 }'", output: 16384 }
  - write: { pod: user, path: /data/file, size: 17Mi, fails: ENOSPC }
  - exec: { pod: user, run: rm /data/file }
  - write: { pod: root, path: /data/file, size: 17Mi, fails: ENOSPC }
  - expect-quota: { claim: data, limit: 16Mi, used: { at-least: 15Mi, at-most: 16Mi } }
  - write: { pod: root, path: /neighbour/file, size: 15Mi }
  - verify: { pod: root, path: /neighbour/file }
