# yaml-language-server: $schema=../schema.json
about: A read-only mount can be read and not written, and the driver's own mount on the node is read-only.
tags: [mount]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - pod: { name: reader, mounts: { /data: { claim: data, read-only: true } } }
  - verify: { pod: reader, path: /data/file }
  - write: { pod: reader, path: /data/other, size: 1Ki, fails: EROFS }
  - expect-output:
      node: a
      run: grep "/$VOLUME_data/mount " /proc/1/mountinfo | cut -d' ' -f6 | cut -d, -f1 | sort -u
      output: ro
