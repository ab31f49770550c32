# yaml-language-server: $schema=../schema.json
about: A limit that another program removes is restored and reported, with no new mount and no restart.
tags: [health, quota]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - on-node:
      node: a
      run: |
        project=$(xfs_io -c lsproj "/var/lib/croft/volumes/$VOLUME_data" | tr -dc 0-9)
        xfs_quota -x -c "limit -p bhard=0 ihard=0 $project" /var/lib/croft
  - write: { claim: data, path: file, size: 1Mi }
  - expect-event: { claim: data, reason: VolumeQuotaRepaired, contains: its limit of 8Mi was put back }
  - expect-quota: { claim: data, limit: 8Mi, inode-limit: 4096, within: 0 }
  - write: { claim: data, path: more, size: 8Mi, fails: ENOSPC }
  - expect-metric: { node: a, claim: data, name: croft_volume_condition, labels: { reason: VolumeQuotaRepaired }, absent: true }
