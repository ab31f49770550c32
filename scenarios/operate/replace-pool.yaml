# yaml-language-server: $schema=../schema.json
about: A blank disk is accepted only on request, which deletes the lost volumes' PVCs, and the old disk's data can still be recovered.
tags: [operate, pool, slow]
nodes: { a: { disk: 1Gi } }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], contains: no volume of it is lost }
  - detach-disk: { node: a }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], status: 1, contains: nothing is mounted }
  - expect-claim: { name: data, phase: Bound }

  - replace-disk: { node: a }
  - croft: { args: [doctor], status: 1, contains: [$(VOLUME_data) is lost, replace-pool $(NODE_a) default] }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], interrupt-at: set Retain }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], contains: deleted PV $(VOLUME_data) }
  - expect-object: { claim: data, absent: true }
  - claim: { name: fresh, size: 8Mi, node: a }
  - expect-claim: { name: fresh, phase: Bound }
  - delete: { claim: fresh }
  - expect-volume: { claim: fresh, exists: false }

  - attach-disk: { node: a }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], contains: accept the pool }
  - croft: { args: [undelete, $(VOLUME_data), --yes] }
  - expect-claim: { name: data, phase: Bound }
  - verify: { claim: data, path: file }
