# yaml-language-server: $schema=../schema.json
about: fio in a pod measures within 15% of each limit, in a block volume and in an isolated one, and two pods share a volume's limit.
tags: [io, attributes-class, slow]
alone: true
anchors:
  - &class { apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: croft.local }
  # Usage: FILE. Each line is a test, the field of fio's terse output, and its limit in IOPS or KiB/s.
  - &measure |
    while read -r access block field limit; do
        found=$(fio --name=x --filename="$1" --size=16M --direct=1 --invalidate=0 --rw="$access" --bs="$block" \
            --ramp_time=1 --runtime=6 --time_based --output-format=terse | cut -d';' -f"$field")
        echo "$access $block: $found of $limit"
        [ $((found * 100)) -ge $((limit * 85)) ] && [ $((found * 100)) -le $((limit * 115)) ] || exit 1
    done <<END
    randread 4k 8 60
    randwrite 4k 49 40
    read 128k 7 2048
    write 128k 48 1024
    END
steps:
  - apply: { <<: *class, metadata: { name: $(NAMESPACE)-slow }, parameters: { readIOPS: "60", writeIOPS: "40", readBandwidth: 2Mi, writeBandwidth: 1Mi } }
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: raw, size: 32Mi, block: true, node: a }
  - claim: { name: files, size: 300Mi, class: isolated, node: a }
  - pod: { name: app, devices: { /dev/data: raw }, mounts: { /data: files } }
  - write: { pod: app, path: /dev/data, size: 16Mi }
  - write: { pod: app, path: /data/file, size: 16Mi }
  # Without a limit the same measurement fails, so it is not the node that is this slow.
  - exec: { pod: app, run: *measure, args: [/dev/data], status: 1 }

  - patch: { claim: raw, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-slow } } }
  - patch: { claim: files, merge: { spec: { volumeAttributesClassName: $(NAMESPACE)-slow } } }
  - expect-event: { claim: raw, reason: VolumeModifySuccessful }
  - expect-event: { claim: files, reason: VolumeModifySuccessful }
  - exec: { pod: app, run: *measure, args: [/dev/data] }
  - exec: { pod: app, run: *measure, args: [/data/file] }

  # A reader has a device of its own, on top of the volume's.
  - pod: { name: reader, devices: { /dev/data: { claim: raw, read-only: true } } }
  - exec: { pod: app, run: 'fio --name=x --filename=/dev/data --direct=1 --invalidate=0 --rw=randread --runtime=40 --time_based >/dev/null 2>&1 &' }
  - exec:
      pod: reader
      run: |
        found=$(fio --name=x --filename=/dev/data --readonly --direct=1 --invalidate=0 --rw=randread --ramp_time=3 --runtime=6 --time_based --output-format=terse | cut -d';' -f8)
        echo "$found of 60"
        [ "$found" -gt 0 ] && [ "$found" -le 45 ]
