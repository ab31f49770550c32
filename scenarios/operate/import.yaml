# yaml-language-server: $schema=../schema.json
about: A local-path volume that has outgrown its request is imported whole under its PVC's name, and its original stays.
tags: [operate, slow]
anchors:
  - &original
    apiVersion: v1
    kind: PersistentVolume
    metadata: { name: $(NAMESPACE), annotations: { pv.kubernetes.io/provisioned-by: rancher.io/local-path } }
    spec:
      storageClassName: local-path
      persistentVolumeReclaimPolicy: Delete
      accessModes: [ReadWriteOnce]
      capacity: { storage: 8Mi }
      hostPath: { path: /opt/local-path-provisioner/pvc-1_data, type: DirectoryOrCreate }
      nodeAffinity:
        required: { nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }] }] }
  - &describe >-
    describe() (cd "$1" && find . -printf '%p %y %m %U %G %n %T@ %l\n' | sort && find . -type f | sort | xargs sha1sum);
    describe /opt/local-path-provisioner/pvc-1_data >/tmp/original;
    describe "/var/lib/croft/volumes/$VOLUME_data" | diff /tmp/original -;
    stat -c %b "/var/lib/croft/volumes/$VOLUME_data/sparse"
steps:
  - on-node:
      node: a
      run: >-
        mkdir -p /opt/local-path-provisioner/pvc-1_data/pg; cd /opt/local-path-provisioner/pvc-1_data;
        echo one >pg/a; ln pg/a b; ln -s /etc/shadow link; mkfifo pipe; truncate -s 20M sparse;
        chown -R 999:70 pg; chmod 700 pg; chmod 4755 b
      undo: rm -rf /opt/local-path-provisioner /tmp/original
  - apply: *original
  - claim: { name: data, size: 8Mi, spec: { storageClassName: local-path, volumeName: $(NAMESPACE) } }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 12Mi }
  - croft: { args: [import, data, --yes], status: 1, contains: none of the chart's importFolders }

  - install: { values: { importFolders: [/opt/local-path-provisioner] } }
  - pod: { name: old, mounts: { /data: data } }
  - croft: { args: [import, data, --yes], status: 1, contains: used by pod old }
  - delete: { pod: old }
  - croft: { args: [import, data, --dry-run], contains: [usage exceeds the request, new volume of 17Mi] }
  - expect-volume: { claim: data, reclaim: Delete }
  - croft: { args: [import, data, --yes] }
  - expect-object: { claim: data, matches: { spec: { storageClassName: local }, status: { phase: Bound } } }
  - expect-object:
      { kind: PersistentVolume, name: $(NAMESPACE), matches: { spec: { persistentVolumeReclaimPolicy: Retain }, status: { phase: Released } } }
  - on-node: { node: a, run: *describe, output: "0" }
  - expect-quota: { claim: data, limit: 17Mi, used: { at-least: 12Mi }, inodes: 7 }
  - pod: { name: new, mounts: { /data: data } }
  - verify: { pod: new, path: /data/file }

  - croft: { args: [purge, $(NAMESPACE), --yes], contains: rancher.io/local-path ERASES }
  - expect-object: { kind: PersistentVolume, name: $(NAMESPACE), matches: { spec: { persistentVolumeReclaimPolicy: Delete } } }
