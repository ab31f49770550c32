# yaml-language-server: $schema=../schema.json
about: When a PVC was made again on an empty volume, recover changes nothing until told which volume is right, and keeps both.
tags: [operate, slow]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: data, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - delete: { claim: data }
  - delete: { volume: data }
  # It is given to another PVC, which its record follows.
  - croft: { args: [recover, $(VOLUME_data), --claim, first, --yes], contains: waits for claim }
  - claim: { name: first, size: 8Mi, class: keep }
  - expect-claim: { name: first, phase: Bound }
  - expect-output: { node: a, run: "cat /var/lib/croft/records/$VOLUME_first.json", contains: '"name": "first"' }
  - delete: { claim: first }
  - delete: { volume: first }

  - claim: { name: again, size: 8Mi, node: a }
  - expect-claim: { name: again, phase: Bound }
  - write: { claim: again, path: newer, size: 1Mi }
  - croft: { args: [recover, $(VOLUME_first), --claim, again, --yes], status: 1, contains: has the volume $(VOLUME_again) }
  - croft: { args: [recover, $(VOLUME_first), --claim, again, --replace, --yes], interrupt-at: deleted claim }
  - expect-volume: { claim: again, phase: Released, reclaim: Retain }
  - verify: { claim: again, path: newer }
  - croft: { args: [purge, $(VOLUME_first), --yes], status: 1, contains: is unfinished }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes] }
  - expect-object: { claim: again, matches: { spec: { volumeName: $(VOLUME_first) }, status: { phase: Bound } } }
  - verify: { claim: again, path: file }
