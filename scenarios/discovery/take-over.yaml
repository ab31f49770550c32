# yaml-language-server: $schema=../schema.json
about: A bound PV that the static provisioner made is kept with its data, and recycled once it is Released.
tags: [discovery]
nodes:
  a:
    disks:
      old: { size: 320Mi, path: /mnt/disks/old }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_old), matches: { status: { phase: Available } } }
  - stop-agent: { node: a }
  - delete: { kind: PersistentVolume, name: $(DISK_old) }
  - on-node: { node: a, run: rm /var/lib/croft-state/disks/*.json }
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata:
        name: $(DISK_old)
        annotations:
          pv.kubernetes.io/provisioned-by: local-volume-provisioner-$(NODE_a)-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11
      spec:
        accessModes: [ReadWriteOnce]
        capacity: { storage: 256Mi }
        local: { path: /mnt/disks/old }
        persistentVolumeReclaimPolicy: Delete
        storageClassName: local-disks
        nodeAffinity:
          required:
            nodeSelectorTerms:
              - matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }]
  - claim: { name: data, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_old) } }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - start-agent: { node: a }
  - expect-object: { volume: data, unchanged: true, for: 3s }
  - verify: { claim: data, path: file }
  - delete: { claim: data }
  - expect-volume: { claim: data, phase: Available }
  - on-node: { node: a, run: ls -A /mnt/disks/old, output: "" }
