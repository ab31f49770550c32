# yaml-language-server: $schema=../schema.json
about: A directory that is restored by copying is not mounted without its limit, and the remedy in the event works.
tags: [health, quota, slow]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - on-node:
      node: a
      run: cd /var/lib/croft && cp -a "volumes/$VOLUME_data" copy && rm -r "volumes/$VOLUME_data" && mv copy "volumes/$VOLUME_data"
  - expect-event: { claim: data, reason: VolumeQuotaEscaped, contains: "-c 'chattr -D +P'" }
  - pod: { name: app, mounts: { /data: data }, wait: false }
  - expect-event: { pod: app, reason: FailedMount, contains: outside its quota }
  - on-node:
      node: a
      run: |
        cd /var/lib/croft && project=$(grep projectId "records/$VOLUME_data.json" | tr -dc 0-9)
        xfs_io -c "chproj -R $project" -c 'chattr -D +P' "volumes/$VOLUME_data"
  - expect-event: { claim: data, reason: VolumeRecovered }
  - verify: { pod: app, path: /data/file }
  - write: { pod: app, path: /data/more, size: 8Mi, fails: ENOSPC }
