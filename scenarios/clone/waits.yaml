# yaml-language-server: $schema=../schema.json
about: The clone of a mounted directory waits and says why, and its source cannot be deleted until no clone waits.
tags: [clone, slow]
steps:
  - claim: { name: source, size: 8Mi }
  - claim: { name: other, size: 8Mi }
  - pod: { name: app, mounts: { /data: source, /other: other } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - claim: { name: copy, size: 8Mi, from: source }
  - claim: { name: dropped, size: 8Mi, from: other }
  - expect-event: { claim: copy, reason: ProvisioningFailed, contains: waits until its source is unmounted }
  - expect-event: { claim: dropped, reason: ProvisioningFailed, contains: waits until its source is unmounted }
  - expect-object: { claim: source, matches: { metadata: { finalizers: [provisioner.storage.kubernetes.io/cloning-protection] } } }
  - expect-volume: { claim: copy, exists: false, for: 3s }
  - exec: { pod: app, run: echo last words >/data/late }

  - delete: { claim: dropped }
  - delete: { claim: source, wait: false }
  - delete: { pod: app }
  - expect-claim: { name: copy, phase: Bound, within: 2m }
  - expect-volume: { claim: source, exists: false, on-disk: false }
  - verify: { claim: copy, path: file }
  - expect-output: { node: a, run: cat "/var/lib/croft/volumes/$VOLUME_copy/late", output: last words }
  - delete: { claim: other }
  - expect-volume: { claim: dropped, exists: false, on-disk: false }
