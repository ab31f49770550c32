# yaml-language-server: $schema=../schema.json
about: A volume gets no project ID that another program uses or that still has usage, and one being deleted keeps its space.
tags: [reclaim, capacity, slow]
needs: [quotas]
steps:
  # The first two of croft's project IDs: one with only a limit, and one with only a file.
  - on-node:
      node: a
      run: |
        cd /var/lib/croft && xfs_quota -x -c 'limit -p bhard=1m 268435456' /var/lib/croft
        touch foreign && chattr -p 268435457 foreign
      undo: rm -f /var/lib/croft/foreign; xfs_quota -x -c 'limit -p bhard=0 268435456' /var/lib/croft
  - claim: { name: held, size: 12Gi, node: a }
  - expect-claim: { name: held, phase: Bound }
  - expect-output: { node: a, run: lsattr -pd "/var/lib/croft/volumes/$VOLUME_held", contains: "268435458 " }

  - write: { claim: held, path: file, size: 1Mi }
  - on-node:
      node: a
      run: exec 3<"/var/lib/croft/volumes/$VOLUME_held/file"; setsid sleep 600 >/dev/null 2>&1 & echo $! >/run/holder
      undo: &let-go "[ ! -e /run/holder ] || { kill $(cat /run/holder); rm /run/holder; }"
  - delete: { claim: held }
  - expect-event: { volume: held, reason: VolumeFailedDelete, contains: still charged to its project }
  - claim: { name: large, size: 6Gi, node: a }
  - expect-event: { claim: large, reason: ProvisioningFailed, contains: not enough space }
  - claim: { name: small, size: 8Mi, node: a }
  - expect-claim: { name: small, phase: Bound }
  - expect-output: { node: a, run: lsattr -pd "/var/lib/croft/volumes/$VOLUME_small", contains: "268435459 " }

  - on-node: { node: a, run: *let-go }
  - expect-volume: { claim: held, exists: false, on-disk: false }
  - claim: { name: next, size: 6Gi, node: a }
  - expect-claim: { name: next, phase: Bound }
  - expect-output: { node: a, run: lsattr -pd "/var/lib/croft/volumes/$VOLUME_next", contains: "268435458 " }
