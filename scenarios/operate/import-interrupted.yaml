# yaml-language-server: $schema=../schema.json
about: An import survives a killed plugin and a power cut, and can be undone.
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
steps:
  - on-node: { node: a, run: mkdir -p /var/openebs/local/pvc-1 && sync, undo: rm -r /var/openebs/local/pvc-1 }
  - apply: *original
  - claim: { name: data, size: 64Mi, spec: { storageClassName: openebs-hostpath, volumeName: $(NAMESPACE) } }
  - expect-claim: { name: data, phase: Bound }
  - croft: { args: [import, data, --yes], status: 1, contains: is empty; mount its disk }
  - write: { claim: data, path: file, size: 32Mi }

  # The agent is stopped with the copy's directory made and still empty.
  - arm-crash: { node: a, point: create-directory-tagged }
  - croft: { args: [import, data, --yes], interrupt-at: "working, for" }
  - power-cut: { node: a, at: create-directory-tagged }
  - power-on: { node: a }
  - expect-volume: { claim: data, phase: Bound, reclaim: Retain }
  - expect-croft: { args: [volumes], contains: Importing, within: 2m }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], contains: Nothing to recover }

  - croft: { args: [import, data, --yes], interrupt-at: deleted claim }
  - expect-object: { claim: data, absent: true }
  - croft: { args: [import, data, --yes] }
  - expect-object: { claim: data, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - verify: { claim: data, path: file }

  - croft: { args: [import, data, --undo, --yes], interrupt-at: deleted claim }
  - expect-volume: { claim: data, phase: Released, reclaim: Retain, on-disk: true }
  - croft: { args: [import, data, --undo, --yes] }
  - expect-object: { claim: data, matches: { spec: { volumeName: $(NAMESPACE) }, status: { phase: Bound } } }
  - verify: { claim: data, path: file }
