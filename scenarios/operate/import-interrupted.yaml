# yaml-language-server: $schema=../schema.json
about: An import survives a killed plugin, a killed agent and a power cut in mid-copy, and can be undone.
tags: [operate, crash, slow]
agent: { importFolders: [/var/openebs/local] }
anchors:
  - &original
    apiVersion: v1
    kind: PersistentVolume
    metadata: { name: $(NAMESPACE), annotations: { pv.kubernetes.io/provisioned-by: openebs.io/local } }
    spec:
      storageClassName: openebs-hostpath
      persistentVolumeReclaimPolicy: Delete
      accessModes: [ReadWriteOnce]
      capacity: { storage: 64Mi }
      local: { path: /var/openebs/local/pvc-1 }
      nodeAffinity:
        required: { nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }] }] }
  - &half-copied >-
    cd /var/lib/croft/volumes/*/many; test -e 1000; test ! -e 2999
steps:
  - on-node: { node: a, run: mkdir -p /var/openebs/local/pvc-1 && sync, undo: rm -r /var/openebs/local/pvc-1 }
  - apply: *original
  - claim: { name: data, size: 64Mi, spec: { storageClassName: openebs-hostpath, volumeName: $(NAMESPACE) } }
  - expect-claim: { name: data, phase: Bound }
  - croft: { args: [import, data, --yes], status: 1, contains: is empty; mount its disk }
  - write: { claim: data, path: file, size: 32Mi }
  - on-node: { node: a, run: "cd /var/openebs/local/pvc-1; mkdir many; for n in $(seq 1000 2999); do echo $n >many/$n; done; sync" }

  # The agent is stopped with the copy's directory made and still empty.
  - arm-crash: { node: a, point: create-directory-tagged }
  - croft: { args: [import, data, --yes], interrupt-at: "working, for" }
  - kill-agent: { node: a, at: create-directory-tagged }

  # Freezing the pool at the first of the small files holds the copy there, with that much of it on disk.
  - on-node:
      node: a
      run: setsid timeout 120 sh -c "$1" </dev/null >/dev/null 2>&1 &
      args: ["until [ -e /var/lib/croft/volumes/*/many/1000 ]; do sleep 0.05; done; xfs_freeze -f /var/lib/croft && touch /run/frozen"]
      undo: rm -f /run/frozen; xfs_freeze -u /var/lib/croft || true
  - expect-croft: { args: [volumes], contains: Importing }
  - croft: { args: [import, data, --yes], interrupt-at: "copying [" }
  - expect-output: { node: a, run: test -e /run/frozen }
  - power-cut: { node: a }
  - power-on: { node: a }
  - on-node: { node: a, run: *half-copied }
  - expect-volume: { claim: data, phase: Bound, reclaim: Retain }
  - expect-croft: { args: [volumes], contains: Importing, within: 2m }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], contains: Nothing to recover }

  - croft: { args: [import, data, --yes], interrupt-at: deleted claim }
  - expect-object: { claim: data, absent: true }
  - croft: { args: [import, data, --yes] }
  - expect-object: { claim: data, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - verify: { claim: data, path: file }
  - on-node: { node: a, run: 'diff -r /var/openebs/local/pvc-1 "/var/lib/croft/volumes/$VOLUME_data"' }

  - croft: { args: [import, data, --undo, --yes], interrupt-at: deleted claim }
  - expect-volume: { claim: data, phase: Released, reclaim: Retain, on-disk: true }
  - croft: { args: [import, data, --undo, --yes] }
  - expect-object: { claim: data, matches: { spec: { volumeName: $(NAMESPACE) }, status: { phase: Bound } } }
  - verify: { claim: data, path: file }
