# yaml-language-server: $schema=../schema.json
about: A bad record or a lost directory takes only that volume out of service, is reported, deletes nothing, and clears once repaired.
tags: [health]
steps:
  - claim: { name: corrupt, size: 8Mi, node: a }
  - claim: { name: newer, size: 8Mi, node: a }
  - claim: { name: lost, size: 8Mi, node: a }
  - expect-claim: { name: corrupt, phase: Bound }
  - expect-claim: { name: newer, phase: Bound }
  - expect-claim: { name: lost, phase: Bound }
  - write: { claim: corrupt, path: file, size: 1Mi }
  - write: { claim: lost, path: file, size: 1Mi }
  - on-node:
      node: a
      run: |
        cd /var/lib/croft && mkdir saved && cp "records/$VOLUME_corrupt.json" "records/$VOLUME_newer.json" saved
        truncate -s 40 "records/$VOLUME_corrupt.json"
        sed -i 's/"format": 1/"format": 2/' "records/$VOLUME_newer.json"
        mv "volumes/$VOLUME_lost" saved
      undo: &mend |
        cd /var/lib/croft && [ -d saved ] || exit 0
        mv saved/*.json records && mv saved/* volumes && rmdir saved
  - expect-event: { claim: corrupt, reason: VolumeSetAside, contains: is corrupt }
  - expect-event: { claim: newer, reason: VolumeSetAside, contains: has format 2 }
  - expect-event: { claim: lost, reason: VolumeDataMissing, contains: is gone, count: 1 }
  - expect-metric: { node: a, claim: lost, name: croft_volume_condition, labels: { reason: VolumeDataMissing }, value: 1 }
  - expect-metric: { node: a, name: croft_volume_condition, labels: { reason: VolumeSetAside }, value: 2 }
  - delete: { claim: newer }
  - expect-event: { volume: newer, reason: VolumeFailedDelete, contains: has format 2 }
  - expect-volume: { claim: newer, on-disk: true }
  - claim: { name: well, size: 8Mi, node: a }
  - expect-claim: { name: well, phase: Bound }

  - on-node: { node: a, run: *mend }
  - expect-event: { claim: lost, reason: VolumeRecovered }
  - expect-metric: { node: a, name: croft_volume_condition, absent: true }
  - verify: { claim: corrupt, path: file }
  - verify: { claim: lost, path: file }
  - expect-volume: { claim: newer, exists: false, on-disk: false }
