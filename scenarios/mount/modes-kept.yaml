# yaml-language-server: $schema=../schema.json
about: A database's private data directory keeps its mode when its pod is replaced, with fsGroup under OnRootMismatch.
tags: [mount, slow]
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: first, node: a, user: 999, fs-group: 999, mounts: { /data: data } }
  - exec: { pod: first, run: mkdir /data/db && chmod 00700 /data/db }
  - delete: { pod: first }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: second }
      spec:
        terminationGracePeriodSeconds: 1
        securityContext: { runAsUser: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
        containers:
          - { name: db, image: $(TOOLS_IMAGE), command: [sleep, "3600"], volumeMounts: [{ name: data, mountPath: /data }] }
        volumes: [{ name: data, persistentVolumeClaim: { claimName: data } }]
  - exec: { pod: second, run: stat -c %A /data/db, output: drwx------ }
