# yaml-language-server: $schema=../schema.json
about: The agent creates the StorageClass `local` and the CSIDriver.
tags: [reconcile]
steps:
  - expect-object:
      class: local
      matches:
        metadata: { labels: { croft.local/builtin: "true" } }
        provisioner: croft.local
        volumeBindingMode: WaitForFirstConsumer
        allowVolumeExpansion: true
        reclaimPolicy: Delete
  - expect-object:
      kind: CSIDriver
      name: croft.local
      matches:
        spec: { attachRequired: false, podInfoOnMount: false, volumeLifecycleModes: [Persistent], fsGroupPolicy: File }
