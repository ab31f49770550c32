# yaml-language-server: $schema=../schema.json
about: Writers that append, rename, write through mappings and use direct I/O across many files are each caught at one instant.
tags: [snapshot, slow]
anchors:
  # Each writer goes round 40 files, and gives each the number of the round.
  - &writers |
    cd /data
    mkdir append rename mmap direct
    files=$(seq 10 49)
    for file in $files; do
      echo 0 | tee append/$file >rename/$file
      head -c 4096 /dev/zero | tee mmap/$file >direct/$file
    done
    # xfs_io selects a file or a mapping by its index. A byte holds the round modulo 200.
    rounds() {
      awk -v step="$1" 'BEGIN { for (round = 1; ; round++) for (file = 0; file < 40; file++) printf step, file, round % 200 }'
    }
    exec >/dev/null 2>&1
    round=0
    while round=$((round + 1)); do for file in $files; do echo $round >>append/$file; done; done &
    while round=$((round + 1)); do for file in $files; do echo $round >rename/new && mv rename/new rename/$file; done; done &
    { seq 0 39 | sed 's/.*/file &\nmmap 0 4096/'; rounds 'mmap %d\nmwrite -S %d 0 4096\n'; } | xfs_io mmap/* &
    rounds 'file %d\npwrite -q -S %d 0 4096\n' | xfs_io -d direct/* &
  # At one instant, the first files are at most one round ahead of all the others.
  - &check |
    check() {
      awk -v name="$1" '
        NR == 1 { first = $1 }
        { behind = (first - $1 + 200) % 200; if (behind > 1 || behind < last) torn = 1; last = behind; all = all " " $1 }
        END { if (torn || NR != 40) print name " is torn:" all; else print name " is whole" }'
    }
    cd "/var/lib/croft/volumes/$(printenv "$1")"
    tail -qn1 append/* | check append
    cat rename/[0-9]* | check rename
    for writer in mmap direct; do
      cat $writer/* | od -An -v -tu1 -w4096 | cut -c1-4 | check $writer
    done
  - &whole |
    append is whole
    rename is whole
    mmap is whole
    direct is whole
  # An emulated node that runs four writers is slow.
  - &patient { maxPause: 1m }
steps:
  - claim: { name: data, size: 256Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - exec: { pod: app, run: *writers }
  - expect-output: { pod: app, run: 'test "$(cat /data/rename/49)" -ge 1', within: 3m }
  - snapshot: { name: first, claim: data, parameters: *patient }
  - snapshot: { name: second, claim: data, parameters: *patient }
  - snapshot: { name: third, claim: data, parameters: *patient }
  - exec: { pod: app, run: pidof xfs_io | wc -w, output: "2" }
  - delete: { pod: app }

  - claim: { name: first, size: 256Mi, restore: first }
  - claim: { name: second, size: 256Mi, restore: second }
  - claim: { name: third, size: 256Mi, restore: third }
  - expect-claim: { name: first, phase: Bound }
  - expect-claim: { name: second, phase: Bound }
  - expect-claim: { name: third, phase: Bound }
  - on-node: { node: a, run: *check, args: [VOLUME_first], output: *whole }
  - on-node: { node: a, run: *check, args: [VOLUME_second], output: *whole }
  - on-node: { node: a, run: *check, args: [VOLUME_third], output: *whole }
  # Every writer went on between the snapshots.
  - on-node:
      node: a
      run: |
        cd /var/lib/croft/volumes
        for writer in append rename mmap direct; do
          for volume in "$VOLUME_first" "$VOLUME_second" "$VOLUME_third"; do cat "$volume/$writer"/* | md5sum; done | sort -u | wc -l
        done | xargs
      output: 3 3 3 3
