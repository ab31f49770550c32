# caught: step 2 of 2
# caught: found no pool.json
about: A pool does not count as empty because it cannot be seen.
steps:
  - on-node:
      node: a
      run: mount -t tmpfs empty /var/lib/croft
      undo: umount /var/lib/croft
  - expect-pool: { node: a, volumes: 0, within: 0 }
