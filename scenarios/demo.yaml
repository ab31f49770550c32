# yaml-language-server: $schema=schema.json
about: A PVC is created, filled by a pod, expanded while that pod runs, and deleted.
tags: [demo]
steps:
  # Create a PVC of 64 MiB. Nothing is provisioned until a pod needs it.
  - claim: { name: data, size: 64Mi }
  - expect-claim: { name: data, phase: Pending }
  # Start a pod. The agent on the node that the scheduler picks creates the volume.
  - pod: { name: app, mounts: { /data: data } }
  - exec: { pod: app, run: df -h /data }
  # Fill it. The first write fits, and the kernel stops the second at the limit.
  - write: { pod: app, path: /data/first, size: 48Mi }
  - write: { pod: app, path: /data/second, size: 48Mi, fails: ENOSPC }
  - exec: { pod: app, run: df -h /data }
  # Expand it to 128 MiB. The pod keeps running.
  - resize: { claim: data, size: 128Mi }
  - expect-claim: { name: data, capacity: 128Mi }
  # The same write now fits, and the first file is intact.
  - write: { pod: app, path: /data/second, size: 48Mi }
  - verify: { pod: app, path: /data/first }
  - exec: { pod: app, run: df -h /data }
  - expect-pod: { name: app, restarts: 0 }
  # Delete the pod and the PVC. The data, the quota and the PV are deleted too.
  - delete: { pod: app }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: false }
