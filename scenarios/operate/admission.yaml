# yaml-language-server: $schema=../schema.json
about: No PVC is deleted that a LimitRange or a ResourceQuota would refuse to create again, and a quota that is merely full stops nothing.
tags: [operate]
agent: { importFolders: [/var/openebs/local] }
anchors:
  - &original
    apiVersion: v1
    kind: PersistentVolume
    metadata: { name: $(NAMESPACE) }
    spec:
      storageClassName: hostpath
      accessModes: [ReadWriteOnce]
      capacity: { storage: 16Mi }
      local: { path: /var/openebs/local/pvc-1 }
      nodeAffinity:
        required: { nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }] }] }
steps:
  - on-node: { node: a, run: mkdir -p /var/openebs/local/pvc-1, undo: rm -r /var/openebs/local/pvc-1 }
  - apply: *original
  - class: { name: keep, reclaim: Retain }
  - claim: { name: foreign, size: 16Mi, spec: { storageClassName: hostpath, volumeName: $(NAMESPACE) } }
  - claim: { name: data, size: 32Mi, node: a }
  - claim: { name: small, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: foreign, phase: Bound }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: small, phase: Bound }
  - write: { claim: foreign, path: file, size: 1Mi }
  - write: { claim: data, path: file, size: 1Mi }
  - delete: { claim: small }

  - apply:
      apiVersion: v1
      kind: LimitRange
      metadata: { name: sizes }
      spec: { limits: [{ type: PersistentVolumeClaim, min: { storage: 16Mi } }] }
  - croft: { args: [shrink, data, 8Mi, --yes], status: 1, contains: minimum storage usage, lacks: saved the job }
  - croft: { args: [shrink, data, 8Mi, --dry-run], status: 1, contains: minimum storage usage }
  - croft: { args: [import, foreign, --size, 8Mi, --yes], status: 1, contains: minimum storage usage, lacks: saved the job }
  - croft: { args: [recover, $(VOLUME_small), --claim, data, --replace, --yes], status: 1, contains: minimum storage usage, lacks: saved the job }
  - expect-volume: { claim: data, phase: Bound, capacity: 32Mi, reclaim: Delete }

  # Both limits are reached exactly. The import would free nothing in the StorageClass `local`.
  - apply:
      apiVersion: v1
      kind: ResourceQuota
      metadata: { name: team }
      spec: { hard: { persistentvolumeclaims: "2", local.storageclass.storage.k8s.io/requests.storage: 32Mi } }
  - expect-object: { kind: ResourceQuota, name: team, matches: { status: { used: { persistentvolumeclaims: "2" } } } }
  - croft: { args: [import, foreign, --yes], status: 1, contains: "would be 48Mi, and is limited to 32Mi", lacks: saved the job }
  - croft: { args: [shrink, data, 28Mi, --yes] }
  - expect-volume: { claim: data, phase: Bound, capacity: 28Mi, reclaim: Delete }

  # The quota is lowered after the plan was made.
  - croft: { args: [shrink, data, 24Mi, --yes], interrupt-at: saved the job }
  - patch: { kind: ResourceQuota, name: team, merge: { spec: { hard: { local.storageclass.storage.k8s.io/requests.storage: 20Mi } } } }
  - expect-object: { kind: ResourceQuota, name: team, matches: { status: { hard: { local.storageclass.storage.k8s.io/requests.storage: 20Mi } } } }
  - croft: { args: [shrink, data, 24Mi, --yes], status: 1, contains: [is limited to 20Mi, left with the policy Retain, job was given up] }
  - expect-volume: { claim: data, phase: Bound, capacity: 28Mi, reclaim: Retain }
  - croft: { args: [shrink, data, 20Mi, --yes] }
  - expect-claim: { name: data, phase: Bound, capacity: 20Mi }
  - verify: { claim: data, path: file }

  # An import that is refused after its copy keeps its job, and is finished once the cause is gone.
  - patch: { kind: ResourceQuota, name: team, merge: { spec: { hard: { local.storageclass.storage.k8s.io/requests.storage: 36Mi } } } }
  - expect-croft: { args: [import, foreign, --dry-run], contains: nothing was changed }
  - croft: { args: [import, foreign, --yes], interrupt-at: saved the job }
  - patch: { kind: LimitRange, name: sizes, merge: { spec: { limits: [{ type: PersistentVolumeClaim, min: { storage: 20Mi } }] } } }
  - croft: { args: [import, foreign, --yes], status: 1, contains: [minimum storage usage, The copy is kept] }
  - expect-object: { claim: foreign, matches: { spec: { volumeName: $(NAMESPACE) }, status: { phase: Bound } } }
  - verify: { claim: foreign, path: file }
  - delete: { kind: LimitRange, name: sizes }
  - croft: { args: [import, foreign, --yes] }
  - expect-object: { claim: foreign, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - verify: { claim: foreign, path: file }
