# yaml-language-server: $schema=../schema.json
about: After etcd is lost and croft is installed again, recover gives each replica of a StatefulSet its data back.
tags: [operate, crash, slow]
nodes: { a: {}, b: {} }
anchors:
  - &database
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
steps:
  - claim: { name: data-db-0, size: 8Mi, node: a }
  - claim: { name: data-db-1, size: 8Mi, node: b }
  - apply: *database
  - expect-pod: { name: db-0, ready: true, within: 2m }
  - expect-pod: { name: db-1, ready: true, within: 2m }
  - write: { pod: db-0, path: /data/file, size: 1Mi }
  - write: { pod: db-1, path: /data/file, size: 2Mi }
  - patch: { volume: data-db-1, merge: { spec: { persistentVolumeReclaimPolicy: Retain } } }
  - expect-output: { node: b, run: "cat /var/lib/croft/records/$VOLUME_data_db_1.json", contains: Retain }

  - wipe-etcd: {}
  - install: {}
  - croft: { args: [recover, -n, $(NAMESPACE), --dry-run], contains: [$(VOLUME_data_db_0), $(VOLUME_data_db_1)] }
  - expect-volume: { claim: data-db-0, exists: false, on-disk: true }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], interrupt-at: reserved PV }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes] }
  - expect-volume: { claim: data-db-0, phase: Available, reclaim: Delete }
  - expect-volume: { claim: data-db-1, phase: Available, reclaim: Retain }

  - apply: *database
  - expect-pod: { name: db-0, ready: true, node: a, within: 2m }
  - expect-pod: { name: db-1, ready: true, node: b, within: 2m }
  - verify: { pod: db-0, path: /data/file }
  - verify: { pod: db-1, path: /data/file }
  - croft: { args: [recover, -n, $(NAMESPACE)], contains: Nothing to recover }
