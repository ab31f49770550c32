# yaml-language-server: $schema=../schema.json
about: The manual's ResourceQuota bounds what a namespace claims of one StorageClass.
tags: [quota, slow]
steps:
  - apply:
      apiVersion: v1
      kind: ResourceQuota
      metadata: { name: storage }
      spec: { hard: { local.storageclass.storage.k8s.io/requests.storage: 16Mi } }
  - expect-object: { kind: ResourceQuota, name: storage, matches: { status: { used: { local.storageclass.storage.k8s.io/requests.storage: "0" } } } }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - on-host:
      run: kubectl patch pvc data -p '{"spec":{"resources":{"requests":{"storage":"32Mi"}}}}'
      status: 1
      contains: exceeded quota
