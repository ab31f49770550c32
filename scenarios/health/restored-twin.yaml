# yaml-language-server: $schema=../schema.json
about: A restored record with another volume's project ID never changes that volume's limit, and the remedy in the event works.
tags: [health, quota, slow]
needs: [quotas]
steps:
  - claim: { name: live, size: 16Mi, node: a }
  - claim: { name: mended, size: 8Mi, node: a }
  - claim: { name: dropped, size: 4Mi, node: a }
  - expect-claim: { name: live, phase: Bound }
  - expect-claim: { name: mended, phase: Bound }
  - expect-claim: { name: dropped, phase: Bound }
  - write: { claim: live, path: file, size: 10Mi }
  - write: { claim: mended, path: file, size: 1Mi }
  - on-node:
      node: a
      run: |
        cd /var/lib/croft
        project() { grep projectId "records/$1.json" | tr -dc 0-9; }
        for volume in "$VOLUME_mended" "$VOLUME_dropped"; do
          old=$(project "$volume")
          sed -i "s/\"projectId\": $old/\"projectId\": $(project "$VOLUME_live")/" "records/$volume.json"
          xfs_io -c 'chproj -R 0' "volumes/$volume"
          xfs_quota -x -c "limit -p bhard=0 ihard=0 $old" /var/lib/croft
        done
  - expect-event: { claim: mended, reason: VolumeSetAside, contains: set projectId to 1879048191 }
  - expect-event: { claim: dropped, reason: VolumeSetAside, contains: has the project id of volume }
  - kill-agent: { node: a }
  - expect-metric: { node: a, claim: dropped, name: croft_volume_condition, labels: { reason: VolumeSetAside }, value: 1 }
  - expect-quota: { claim: live, limit: 16Mi, within: 0 }
  - expect-metric: { node: a, claim: live, name: croft_volume_condition, absent: true }
  - expect-metric: { node: a, claim: live, name: croft_volume_used_bytes, value: { at-least: 10485760 } }
  - expect-metric: { node: a, claim: mended, name: croft_volume_used_bytes, absent: true }

  # A pod may go on writing to a volume whose record is corrupt.
  - on-node: &corrupt
      node: a
      run: cd /var/lib/croft && cp "records/$VOLUME_live.json" live.json && echo junk >"records/$VOLUME_live.json"
  - expect-event: { claim: live, reason: VolumeSetAside, contains: corrupt }
  - kill-agent: { node: a }
  - expect-metric: { node: a, claim: dropped, name: croft_volume_condition, labels: { reason: VolumeSetAside }, value: 1 }
  - on-node: &limit-kept { node: a, run: cd /var/lib/croft && xfs_quota -x -c 'report -pbnN' . | grep -w 16384 }
  - on-node: &repair { node: a, run: cd /var/lib/croft && mv live.json "records/$VOLUME_live.json" }
  - expect-metric: { node: a, claim: live, name: croft_volume_condition, absent: true }

  - resize: { claim: dropped, size: 32Mi }
  - expect-event: { claim: dropped, reason: VolumeResizeFailed, contains: has the project id of volume }
  - expect-quota: { claim: live, limit: 16Mi, within: 0 }

  - on-node: *corrupt
  - delete: { claim: dropped }
  - expect-output: { node: a, run: 'test ! -e "/var/lib/croft/records/$VOLUME_dropped.json"' }
  - on-node: *repair
  - expect-quota: { claim: live, limit: 16Mi, within: 0 }

  # Some backups keep project IDs. Then nothing shows which of the two volumes owns the ID.
  - on-node:
      node: a
      run: |
        cd /var/lib/croft
        xfs_io -c "chproj -R $(grep projectId "records/$VOLUME_live.json" | tr -dc 0-9)" "volumes/$VOLUME_mended"
  - expect-event: { claim: live, reason: VolumeSetAside, contains: has the project id of volume }
  - expect-quota: { claim: live, limit: 16Mi, within: 0 }
  - on-node: *corrupt
  - kill-agent: { node: a }
  - expect-metric: { node: a, claim: mended, name: croft_volume_condition, labels: { reason: VolumeSetAside }, value: 1 }
  - on-node: *limit-kept
  - on-node: *repair

  - on-node:
      node: a
      run: |
        cd /var/lib/croft
        sed -i 's/"projectId": [0-9]*/"projectId": 1879048191/' "records/$VOLUME_mended.json"
        xfs_io -c 'chproj -R 1879048191' -c 'chattr -D +P' "volumes/$VOLUME_mended"
  - expect-event: { claim: mended, reason: VolumeRecovered }
  - expect-quota: { claim: mended, limit: 8Mi }
  - expect-metric: { node: a, claim: live, name: croft_volume_condition, absent: true }
  - verify: { claim: mended, path: file }
  - verify: { claim: live, path: file }
