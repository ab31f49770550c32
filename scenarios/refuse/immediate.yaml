# yaml-language-server: $schema=../schema.json
about: A PVC whose StorageClass binds immediately stays Pending, with one event from all the nodes that says what to use.
tags: [refuse, capacity]
steps:
  - apply:
      apiVersion: storage.k8s.io/v1
      kind: StorageClass
      metadata: { name: $(NAMESPACE)-now }
      provisioner: croft.local
      volumeBindingMode: Immediate
  - claim: { name: data, size: 8Mi, spec: { storageClassName: $(NAMESPACE)-now } }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: "volumeBindingMode: WaitForFirstConsumer" }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 2s }
  - expect-claim: { name: data, phase: Pending }
