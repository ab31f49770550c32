# yaml-language-server: $schema=../schema.json
about: A ReadWriteOncePod volume serves one pod at a time, and the next pod finds the data.
tags: [mount]
steps:
  - claim: { name: data, size: 8Mi, access: ReadWriteOncePod }
  - pod: { name: first, mounts: { /data: data } }
  - write: { pod: first, path: /data/file, size: 1Mi }
  - pod: { name: second, mounts: { /data: data }, wait: false }
  - expect-event: { pod: second, reason: FailedScheduling, contains: ReadWriteOncePod }
  - delete: { pod: first }
  - expect-pod: { name: second, ready: true, within: 2m }
  - verify: { pod: second, path: /data/file }
