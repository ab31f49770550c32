# yaml-language-server: $schema=../schema.json
about: croft passes Kubernetes' storage suites for mounts, devices and their data.
tags: [kubernetes, slow]
nodes: { a: {}, b: {} }
steps:
  - storage-suites:
      names: [subPath, multiVolume, fsgroupchangepolicy, volumeMode, volumes, volumeIO, read-write-once-pod]
