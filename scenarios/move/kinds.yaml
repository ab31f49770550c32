# yaml-language-server: $schema=../schema.json
about: A volume of each kind moves to another node under the same PVC, with all that its files have. There it grows, is snapshotted, and moves back.
tags: [move]
nodes: { a: {}, b: {} }
anchors:
  - &describe |
    cd "/var/lib/croft/volumes/$VOLUME_files"
    describe() {
      find . ! -name expected -printf '%p %y %m %U %G %n %T@ %l\n' | sort
      find . -type f ! -name expected -exec sha1sum {} + | sort
      stat -c '%s %b' sparse
      stat -c '%t %T' device
    }
    if [ "$1" = note ]; then describe >expected; else describe | diff expected -; fi
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: files, size: 8Mi, node: a }
  - claim: { name: raw, size: 8Mi, node: a, block: true }
  - claim: { name: own, size: 300Mi, node: a, class: isolated }
  - expect-claim: { name: files, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: files, path: data, size: 3Mi }
  - write: { claim: raw, size: 3Mi }
  - write: { claim: own, path: data, size: 3Mi }
  - on-node:
      node: a
      run: |
        cd "/var/lib/croft/volumes/$VOLUME_files"
        mkdir pg; echo one >pg/a; ln pg/a b; ln -s /etc/shadow link; mkfifo pipe; mknod device c 1 3
        truncate -s 1G sparse; echo two >"$(printf 'latin\351')"; : >expected
        chown -R 999:70 pg; chmod 700 pg; chmod 4755 b
  - on-node: { node: a, run: *describe, args: [note] }

  - croft: { args: [move, files, --to, $(NODE_b), --dry-run], contains: from pool default on $(NODE_a) to pool default on $(NODE_b) }
  - expect-pool: { node: b, volumes: 0, within: 0 }
  - croft: { args: [move, files, raw, own, --to, $(NODE_b), --keep, 0s, --yes], contains: the copy is verified and durable }
  - expect-claim: { name: files, phase: Bound, node: b, capacity: 8Mi, within: 0 }
  - expect-volume: { claim: files, reclaim: Delete, within: 0 }
  - on-node: { node: b, run: *describe, args: [compare] }
  - verify: { claim: raw }
  - verify: { claim: own, path: data }
  - expect-pool: { node: a, volumes: 0, within: 0 }
  - expect-pool: { node: b, volumes: 3, promised: 316Mi, within: 0 }
  - write: { claim: files, path: over, size: 8Mi, fails: ENOSPC }
  - write: { claim: files, path: over, size: 0 }
  - croft: { args: [move, files, --to, $(NODE_b), --yes], contains: already }

  - resize: { claim: files, size: 16Mi }
  - expect-claim: { name: files, capacity: 16Mi }
  - snapshot: { name: first, claim: files }
  - croft: { args: [move, files, --to, $(NODE_a), --keep, 0s, --yes] }
  - expect-quota: { claim: files, limit: 16Mi, used: { at-least: 3Mi }, within: 0 }
  - verify: { claim: files, path: data }
  - claim: { name: restored, size: 16Mi, restore: first }
  - expect-claim: { name: restored, phase: Bound, node: b }
  - verify: { claim: restored, path: data }
  - croft: { args: [doctor] }
