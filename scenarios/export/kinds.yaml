# yaml-language-server: $schema=../schema.json
about: An export of each kind is a tar archive that GNU tar unpacks with its holes, and that restores to an equal volume on another node.
tags: [export]
nodes: { a: {}, b: {} }
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: files, size: 8Mi, node: a }
  - claim: { name: raw, size: 64Mi, node: a, block: true }
  - claim: { name: own, size: 300Mi, node: a, class: isolated }
  - expect-claim: { name: files, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: files, path: data, size: 1Mi }
  - write: { claim: raw, size: 1Mi }
  - write: { claim: own, path: data, size: 1Mi }
  - on-node:
      node: a
      run: |
        cd "/var/lib/croft/volumes/$VOLUME_files"
        truncate -s 1G sparse; echo end >>sparse; chown 999:70 sparse; sha1sum data >sum

  - croft: { args: [export, files, -f, files.tar, --dry-run], contains: write a tar archive to files.tar }
  - on-host: { run: test ! -e files.tar }
  - croft: { args: [export, files, -f, files.tar, --yes], contains: exported }
  - on-host:
      run: |
        mkdir files; tar -xf files.tar -C files; cd files
        sha1sum --check --quiet sum
        [ "$(stat -c %b sparse)" -lt 100 ]
        tail -c 4 sparse
      output: end
  - croft: { args: [export, raw, -f, raw.tar, --yes] }
  - croft: { args: [export, own, -f, own.tar, --yes] }
  - on-host: { run: '[ "$(stat -c %s raw.tar)" -lt 2000000 ]; tar -tf own.tar', contains: data }
  - croft: { args: [restore, files, -f, files.tar, --yes], status: 1, contains: a restore overwrites nothing }

  - delete: { claim: files }
  - delete: { claim: raw }
  - delete: { claim: own }
  - on-host: { run: 'gzip <files.tar | kubectl-croft restore files -f - --node "$NODE_b" --yes', contains: unpacked and verified }
  - croft: { args: [restore, raw, -f, raw.tar, --node, $(NODE_b), --yes] }
  - croft: { args: [restore, own, -f, own.tar, --node, $(NODE_b), --yes] }
  - expect-claim: { name: files, phase: Bound, node: b, capacity: 8Mi }
  - verify: { claim: files, path: data }
  - verify: { claim: raw }
  - verify: { claim: own, path: data }
  - on-node: { node: b, run: 'stat -c "%u %g %s" "/var/lib/croft/volumes/$VOLUME_files/sparse"', output: 999 70 1073741828 }
  - expect-pool: { node: b, volumes: 3, promised: 372Mi, within: 0 }
