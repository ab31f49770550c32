# yaml-language-server: $schema=../schema.json
about: Files that a pod moves out of its quota are reported, and moved back once scan.repair is set.
tags: [health, quota, slow]
agent:
  scan: { every: 2s }
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, user: 1000, mounts: { /data: data } }
  - exec: { pod: app, run: mkdir /data/out && chattr -p 0 /data/out }
  - write: { pod: app, path: /data/out/file, size: 10Mi }
  - expect-event: { claim: data, reason: VolumeQuotaEscaped, contains: 2 files or directories outside its quota }
  - expect-metric: { node: a, claim: data, name: croft_volume_condition, labels: { reason: VolumeQuotaEscaped }, value: 1 }
  - expect-quota: { claim: data, used: { at-most: 1Mi } }

  - install: { values: { scan: { every: 15s, repair: true } } }
  - expect-event: { claim: data, reason: VolumeQuotaRepaired, contains: all were put back }
  - expect-quota: { claim: data, used: { at-least: 10Mi } }
  - write: { pod: app, path: /data/out/more, size: 1Mi, fails: ENOSPC }
  - verify: { pod: app, path: /data/out/file }
  - expect-metric: { node: a, name: croft_volume_condition, labels: { reason: VolumeQuotaEscaped }, absent: true }
