# yaml-language-server: $schema=../schema.json
about: A directory's clone keeps owners, modes, times, links, special files, xattrs and holes, whether its blocks are shared or copied.
tags: [clone, slow]
anchors:
  # 191 is getxattr, and 188 below is setxattr: the node has no program for either.
  - &compare |
    describe() (
      cd "/var/lib/croft/volumes/$1"
      stat -c '%a %u %g' .
      find . -mindepth 1 -printf '%p %y %m %U %G %n %T@ %l\n' | sort
      stat -c '%n %s %t:%T' sub/program sub/null sparse
      perl -e '($file, $name, $value) = (@ARGV, " " x 4); syscall(191, $file, $name, $value, 4) == 4 or die $!; print "$value\n"' sub/program user.colour
    )
    clone=$(printenv "$1")
    describe "$VOLUME_source" >/run/source.list
    describe "$clone" >/run/clone.list
    diff /run/source.list /run/clone.list
    cd "/var/lib/croft/volumes/$clone"
    test sub/program -ef linked
    test "$(stat -c %b sparse)" -lt 2048
    cmp sparse "../$VOLUME_source/sparse"
    test "$(lsattr -pd . sub sub/program file | awk '{ print $1 }' | sort -u | wc -l)" = 1
    test "$(lsattr -pd . "../$VOLUME_source" | awk '{ print $1 }' | sort -u | wc -l)" = 2
    if filefrag -v file | grep -q shared; then echo shared; else echo copied; fi
steps:
  - claim: { name: source, size: 16Mi, node: a }
  - expect-claim: { name: source, phase: Bound }
  - write: { claim: source, path: file, size: 1Mi }
  - on-node:
      node: a
      run: |
        cd "/var/lib/croft/volumes/$VOLUME_source"
        mkdir sub && echo text >sub/program && ln sub/program linked && ln -s /etc/passwd outside
        mkfifo sub/pipe && mknod sub/null c 1 3
        echo end | dd of=sparse bs=1M seek=8 status=none
        perl -e '($file, $name, $value) = @ARGV; syscall(188, $file, $name, $value, 4, 0) == 0 or die $!' sub/program user.colour blue
        chown -h 12:34 . sub sub/program sub/pipe outside
        chmod 4751 sub/program && chmod 2750 . sub
        touch -h -d '2001-02-03 04:05:06.789' sub/program sub/pipe sub outside
      undo: rm -f /run/source.list /run/clone.list
  - claim: { name: roomy, size: 16Mi, from: source }
  - expect-claim: { name: roomy, phase: Bound }
  - on-node: { node: a, run: *compare, args: [VOLUME_roomy], output: shared }

  # With so little unused quota, shared blocks could not be overwritten, so the data is copied.
  - write: { claim: source, path: file, size: 15Mi }
  - claim: { name: tight, size: 16Mi, from: source }
  - expect-claim: { name: tight, phase: Bound }
  - on-node: { node: a, run: *compare, args: [VOLUME_tight], output: copied }
  - verify: { claim: roomy, path: file }
  - verify: { claim: tight, path: file }
