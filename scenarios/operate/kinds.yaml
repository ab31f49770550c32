# yaml-language-server: $schema=../schema.json
about: Block and isolated volumes are listed, recovered, undeleted and purged as directories are, and do not shrink.
tags: [operate, block, isolated, slow]
steps:
  - class: { name: keep, reclaim: Retain }
  - class: { name: isolated, reclaim: Retain, parameters: { isolation: image } }
  - class: { name: careful, parameters: { keepDeletedFor: 1h } }
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: raw, size: 8Mi, class: keep, block: true, node: a }
  - claim: { name: own, size: 400Mi, class: isolated, node: a }
  - expect-claim: { name: raw, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: raw, size: 1Mi }
  - write: { claim: own, path: file, size: 1Mi }
  - claim: { name: copy, size: 8Mi, class: careful, block: true, from: raw }
  - expect-claim: { name: copy, phase: Bound }
  - expect-croft: { args: [volumes], contains: [KIND, " directory ", " block ", " isolated ", $(VOLUME_copy)] }
  - croft:
      args: [volumes, -o, json]
      contains: ['"kind": "block"', '"kind": "isolated"', '"limit": 419430400', '"used": null']
  - croft: { args: [doctor], lacks: Fault }
  - croft: { args: [shrink, raw, 4Mi, --yes], status: 1, contains: only a directory volume can shrink }
  - croft: { args: [shrink, own, 300Mi, --yes], status: 1, contains: only a directory volume can shrink }

  - delete: { claim: copy }
  - expect-volume: { claim: copy, exists: false, on-disk: true }
  - croft: { args: [undelete, $(VOLUME_copy), --yes] }
  - expect-object: { claim: copy, matches: { spec: { volumeMode: Block }, status: { phase: Bound } } }
  - verify: { claim: copy }
  - delete: { claim: copy }
  - expect-volume: { claim: copy, exists: false, on-disk: true }
  - croft: { args: [purge, $(VOLUME_copy), --yes] }
  - expect-volume: { claim: copy, on-disk: false }

  - delete: { claim: raw }
  - delete: { claim: own }
  - delete: { volume: raw }
  - delete: { volume: own }
  - croft: { args: [recover, $(VOLUME_raw), --claim, raw-again, --yes] }
  - croft: { args: [recover, $(VOLUME_own), --claim, own-again, --yes] }
  - claim: { name: raw-again, size: 8Mi, class: keep, block: true }
  - claim: { name: own-again, size: 400Mi, class: isolated }
  - pod: { name: app, mounts: { /data: own-again }, devices: { /dev/data: raw-again } }
  - verify: { pod: app, path: /dev/data }
  - verify: { pod: app, path: /data/file }
