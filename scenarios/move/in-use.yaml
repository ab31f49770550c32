# yaml-language-server: $schema=../schema.json
about: A move copies while a pod runs, waits for it and for its disruption budget, takes its last changes along, and keeps its replacement off the original.
tags: [move, slow]
nodes: { a: {}, b: {} }
anchors:
  - &move [move, data-app-0, --to, $(NODE_b), --keep, 0s, --yes]
steps:
  - claim: { name: data-app-0, size: 64Mi, node: a }
  - apply:
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: { name: app }
      spec:
        selector: { matchLabels: { app: app } }
        template:
          metadata: { labels: { app: app } }
          spec:
            terminationGracePeriodSeconds: 1
            volumes: [{ name: data, persistentVolumeClaim: { claimName: data-app-0 } }]
            containers:
              - name: main
                image: $(TOOLS_IMAGE)
                command: [sh, -c, sleep 2147483647 & wait]
                volumeMounts: [{ name: data, mountPath: /data }]
  - apply:
      apiVersion: policy/v1
      kind: PodDisruptionBudget
      metadata: { name: app }
      spec: { minAvailable: 1, selector: { matchLabels: { app: app } } }
  - expect-pod: { name: app-0, ready: true, node: a, within: 3m }
  - write: { pod: app-0, path: /data/large, size: 24Mi }
  - write: { pod: app-0, path: /data/small, size: 64Ki }
  - exec: { pod: app-0, run: "echo old >/data/removed" }

  - start-croft: { args: *move, until: waiting for pod app-0 to stop }
  - write: { pod: app-0, path: /data/small, size: 32Ki }
  - end-croft: { kill: true, lacks: evicted }
  - expect-pod: { name: app-0, ready: true, node: a, restarts: 0, within: 0 }

  - start-croft:
      args: [move, data-app-0, --to, $(NODE_b), --keep, 0s, --yes, --evict]
      until: for the disruption budget of pod app-0
  - exec:
      pod: app-0
      run: |
        cd /data
        rm removed
        dd if=/dev/urandom of=large bs=4096 seek=1000 count=8 conv=notrunc
        sha1sum large >sum
  - patch: { kind: PodDisruptionBudget, name: app, merge: { spec: { minAvailable: 0 } } }
  - end-croft: { contains: [evicted pod app-0, moved to pool default on $(NODE_b)] }

  - expect-pod: { name: app-0, ready: true, node: b, within: 3m }
  - exec: { pod: app-0, run: "cd /data; sha1sum -c sum; test ! -e removed" }
  - verify: { pod: app-0, path: /data/small }
  - expect-pool: { node: a, volumes: 0 }
