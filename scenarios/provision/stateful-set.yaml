# yaml-language-server: $schema=../schema.json
about: Each replica of a StatefulSet gets a volume of its own, and finds it again when it is replaced.
tags: [provision]
steps:
  - apply:
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: { name: db }
      spec:
        replicas: 2
        podManagementPolicy: Parallel
        selector: { matchLabels: { app: db } }
        template:
          metadata: { labels: { app: db } }
          spec:
            terminationGracePeriodSeconds: 1
            containers:
              - { name: db, image: $(TOOLS_IMAGE), command: [sleep, "3600"], volumeMounts: [{ name: data, mountPath: /data }] }
        volumeClaimTemplates:
          - metadata: { name: data }
            spec: { storageClassName: local, accessModes: [ReadWriteOnce], resources: { requests: { storage: 8Mi } } }
  - expect-pod: { name: db-0, ready: true, within: 2m }
  - expect-pod: { name: db-1, ready: true, within: 2m }
  - write: { pod: db-0, path: /data/file, size: 1Mi }
  - write: { pod: db-1, path: /data/file, size: 1Mi }
  - delete: { pod: db-0 }
  - expect-pod: { name: db-0, ready: true, within: 2m }
  - verify: { pod: db-0, path: /data/file }
  - verify: { pod: db-1, path: /data/file }
