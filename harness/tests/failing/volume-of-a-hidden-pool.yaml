# caught: step 4 of 4
# caught: found no pool.json
about: A volume does not count as deleted because its pool cannot be seen.
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - on-node:
      node: a
      run: mount -t tmpfs empty /var/lib/croft
      undo: umount /var/lib/croft
  - expect-volume: { claim: data, on-disk: false, within: 0 }
