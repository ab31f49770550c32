# yaml-language-server: $schema=../schema.json
about: The static provisioner's own ConfigMap is obeyed and reloaded, and a PV of a StorageClass that it leaves out is left alone.
tags: [discovery, slow]
nodes:
  a:
    disks:
      ssd: { size: 320Mi, path: /mnt/disks/ssd }
      hdd: { size: 320Mi, path: /mnt/disks/hdd }
      raw: { size: 16Mi, format: raw, path: /mnt/blocks/raw }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_ssd), matches: { status: { phase: Available } } }
  - expect-object: { kind: PersistentVolume, name: $(DISK_hdd), matches: { status: { phase: Available } } }
  - apply:
      apiVersion: v1
      kind: ConfigMap
      metadata: { name: local-provisioner-config, namespace: croft }
      data:
        minResyncPeriod: 5m0s
        useNodeNameOnly: "\"yes\"\r\n"
        nodeLabelsForPV: "- kubernetes.io/os\n"
        storageClassMap: "local-disks:\r\n  hostDir: /mnt/disks/\r\n  mountDir: /mnt/disks/\r\n  namePattern: ssd*\r\n"
  - install:
      values:
        discovery:
          configMap: local-provisioner-config
          classes: { local-disks: { storageClass: true }, local-blocks: { storageClass: true } }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - delete: { kind: PersistentVolume, name: $(DISK_hdd) }
  - delete: { kind: PersistentVolume, name: $(DISK_ssd) }
  - expect-object:
      kind: PersistentVolume
      name: $(DISK_ssd)
      matches:
        metadata:
          labels: { kubernetes.io/os: linux }
          annotations: { pv.kubernetes.io/provisioned-by: local-volume-provisioner-$(NODE_a) }
  - expect-object: { kind: PersistentVolume, name: $(DISK_hdd), absent: true, for: 2s }

  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(NAMESPACE), annotations: { pv.kubernetes.io/provisioned-by: local-volume-provisioner-$(NODE_a) } }
      spec:
        accessModes: [ReadWriteOnce]
        capacity: { storage: 256Mi }
        local: { path: /mnt/disks/hdd }
        persistentVolumeReclaimPolicy: Delete
        storageClassName: theirs
        nodeAffinity:
          required:
            nodeSelectorTerms:
              - matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }]
  - claim: { name: theirs, size: 1Mi, spec: { storageClassName: theirs, volumeName: $(NAMESPACE) } }
  - expect-claim: { name: theirs, phase: Bound }
  - write: { claim: theirs, path: file, size: 1Mi }
  - delete: { claim: theirs }
  - expect-volume: { claim: theirs, phase: Released, within: 20s, for: 4s }
  - verify: { claim: theirs, path: file }

  - patch:
      kind: ConfigMap
      name: local-provisioner-config
      namespace: croft
      merge:
        data:
          storageClassMap: "local-blocks: { hostDir: /mnt/blocks, mountDir: /mnt/blocks, volumeMode: Block }"
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { spec: { volumeMode: Block } }, within: 2m }
  - expect-object: { kind: PersistentVolume, name: $(DISK_ssd), absent: true }
