# yaml-language-server: $schema=../schema.json
about: With --live, an import copies while a pod runs, and waits for it. A label selects several PVCs at once.
tags: [operate, slow]
agent: { importFolders: [/opt/local-path-provisioner] }
anchors:
  - &spec
    storageClassName: local-path
    persistentVolumeReclaimPolicy: Delete
    accessModes: [ReadWriteOnce]
    capacity: { storage: 16Mi }
    nodeAffinity:
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }] }] }
  - &pv { apiVersion: v1, kind: PersistentVolume }
  - &label { metadata: { labels: { app: shop } } }
steps:
  - on-node:
      node: a
      run: mkdir -p /opt/local-path-provisioner/one /opt/local-path-provisioner/two
      undo: rm -rf /opt/local-path-provisioner/one /opt/local-path-provisioner/two
  - apply: { <<: *pv, metadata: { name: $(NAMESPACE)-one }, spec: { <<: *spec, hostPath: { path: /opt/local-path-provisioner/one } } }
  - apply: { <<: *pv, metadata: { name: $(NAMESPACE)-two }, spec: { <<: *spec, hostPath: { path: /opt/local-path-provisioner/two } } }
  - claim: { name: one, size: 16Mi, spec: { storageClassName: local-path, volumeName: $(NAMESPACE)-one } }
  - claim: { name: two, size: 16Mi, spec: { storageClassName: local-path, volumeName: $(NAMESPACE)-two } }
  - claim: { name: other, size: 16Mi }
  - patch: { claim: one, merge: *label }
  - patch: { claim: two, merge: *label }
  - pod: { name: old, mounts: { /one: one, /two: two } }
  - write: { pod: old, path: /one/early, size: 4Mi }
  - write: { pod: old, path: /two/early, size: 1Mi }

  - start-croft: { args: [import, -l, app=shop, --live, --bandwidth, 1Mi, --yes], until: "waiting: " }
  - expect-object: { kind: PersistentVolume, name: $(NAMESPACE)-one, matches: &retained { spec: { persistentVolumeReclaimPolicy: Retain } }, within: 0 }
  - expect-object: { kind: PersistentVolume, name: $(NAMESPACE)-two, matches: *retained, within: 0 }
  - write: { pod: old, path: /one/late, size: 1Mi }
  - write: { pod: old, path: /two/early, size: 2Mi }
  - delete: { pod: old }
  - end-croft: { contains: " left", lacks: other }
  - expect-object: { claim: one, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - expect-object: { claim: two, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - verify: { claim: one, path: early }
  - verify: { claim: one, path: late }
  - verify: { claim: two, path: early }
