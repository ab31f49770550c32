# yaml-language-server: $schema=../schema.json
about: Metrics and top count a block volume's own I/O, and for a directory that of its pod, labelled as such. volumes adds up and sorts.
tags: [io, observe, operate]
steps:
  - claim: { name: raw, size: 16Mi, block: true, node: a }
  - claim: { name: files, size: 32Mi, node: a }
  - pod: { name: device, devices: { /dev/data: raw } }
  - pod: { name: directory, mounts: { /data: files } }
  - exec: { pod: device, run: dd if=/dev/zero of=/dev/data bs=64k count=48 oflag=direct }
  - exec: { pod: directory, run: dd if=/dev/zero of=/data/file bs=64k count=80 oflag=direct }
  - expect-metric: { node: a, name: croft_volume_io_bytes_total, claim: raw, labels: { direction: write }, value: 3Mi }
  - expect-metric: { node: a, name: croft_volume_io_operations_total, claim: raw, labels: { direction: write }, value: { at-least: 48, at-most: 52 } }
  - expect-metric: { node: a, name: croft_volume_io_seconds_total, claim: raw, value: { at-least: 1 } }
  - expect-metric: { node: a, name: croft_volume_pod_io_bytes_total, claim: files, labels: { direction: write }, value: { at-least: 5Mi, at-most: 6Mi } }
  - expect-metric: { node: a, name: croft_volume_io_bytes_total, claim: files, absent: true }
  - expect-metric: { node: a, name: croft_pool_io_bytes_total, labels: { pool: default, direction: write }, value: { at-least: 8Mi } }

  - exec: { pod: directory, run: 'while :; do dd if=/data/file of=/dev/null bs=64k iflag=direct; sleep 0.2; done >/dev/null 2>&1 &' }
  # The columns are the claim, the source, and whether anything is read.
  - on-host: { run: "kubectl-croft top --no-headers 2>/dev/null | awk '{ print $2, $5, ($8 > 0) }'", output: "files pods 1\nraw device 0" }
  - on-host: { run: "kubectl-croft top --pools --no-headers --node \"$NODE_a\" | awk '{ print $2, ($5 > 0) }'", output: default 1 }

  - on-host: { run: "kubectl-croft volumes --no-headers --sort-by limit 2>/dev/null | awk '{ print $2 }'", output: "files\nraw" }
  - on-host: { run: "kubectl-croft volumes --by namespace | awk -v name=\"$NAMESPACE\" '$1 == name { print $2, $3, $4, $NF }'", output: 2 48Mi 5Mi 16Mi }
  - croft: { args: [volumes, files, --describe], contains: [$(VOLUME_files), ReadWriteOnce, directory] }
  - croft: { args: [volumes, -n, $(NAMESPACE), --by, class], contains: "local   2         48Mi" }
  - croft: { args: [volumes, -n, $(NAMESPACE), --by, node, -o, name], contains: $(NODE_a) }
