# yaml-language-server: $schema=../schema.json
about: A volume allows one inode for each 2 KiB, or as many as its StorageClass says, and no more.
tags: [quota]
steps:
  - class: { name: few, parameters: { bytesPerInode: 16Ki } }
  - claim: { name: usual, size: 32Mi, node: a }
  - claim: { name: data, size: 32Mi, class: few }
  - pod: { name: app, mounts: { /data: data } }
  - expect-quota: { claim: usual, inode-limit: 16384 }
  - exec: { pod: app, run: cd /data && touch $(seq 2047) }
  - exec: { pod: app, run: touch /data/one-more, fails: ENOSPC }
  - expect-quota: { claim: data, inode-limit: 2048, inodes: 2048, used: { at-most: 1Mi } }
