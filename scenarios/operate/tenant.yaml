# yaml-language-server: $schema=../schema.json
about: Nothing that a tenant writes in its own namespace triggers an administrator's operation, or redirects one to another tenant's volume.
tags: [operate, security, slow]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: mine, size: 8Mi, node: a }
  - claim: { name: theirs, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: mine, phase: Bound }
  - expect-claim: { name: theirs, phase: Bound }
  - write: { claim: mine, path: file, size: 1Mi }
  - write: { claim: theirs, path: file, size: 1Mi }

  # Every mark that the plugin reads, on objects that a tenant owns.
  - patch:
      claim: mine
      merge:
        metadata:
          labels: { croft.local/saved: rebind, topology.croft.local/node: gone }
          annotations: { croft.local/imported-as: $(VOLUME_theirs), volume.kubernetes.io/selected-node: gone }
  - apply:
      apiVersion: v1
      kind: ConfigMap
      metadata: { name: croft-rebind-0123456789abcdef, labels: { croft.local/saved: rebind } }
      data:
        job.json: >-
          {"task": "undo", "node": "$(NODE_a)", "namespace": "$(NAMESPACE)", "claim": "mine",
          "volume": "$(VOLUME_theirs)", "policy": "Delete", "controllerPaused": true}
  - croft: { args: [doctor], contains: none is stuck, lacks: unfinished }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], contains: Nothing to recover }
  - croft: { args: [release-node, gone, --yes], contains: Nothing is left on gone }
  - croft: { args: [import, mine, --undo, --yes], status: 1, contains: has no original }
  - croft: { args: [purge, $(VOLUME_mine), --yes], status: 1, contains: is Bound }

  # A PVC can name any PV.
  - claim: { name: borrowed, size: 8Mi, class: keep, spec: { volumeName: $(VOLUME_theirs) } }
  - croft: { args: [shrink, borrowed, 4Mi, --yes], status: 1, contains: is not bound }
  - croft: { args: [import, borrowed, --yes], status: 1, contains: is not bound }

  - expect-volume: { claim: mine, phase: Bound, capacity: 8Mi, reclaim: Delete }
  - expect-object:
      volume: theirs
      matches: { spec: { claimRef: { name: theirs }, persistentVolumeReclaimPolicy: Retain }, status: { phase: Bound } }
  - expect-quota: { claim: theirs, limit: 8Mi }
  - verify: { claim: mine, path: file }
  - verify: { claim: theirs, path: file }
