# caught: step 5 of 5
# caught: expected the 1048576 bytes written, found
# caught: 700001
about: One changed byte is noticed.
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - on-node: { node: a, run: 'printf "!" | dd of="/var/lib/croft/volumes/$VOLUME_data/file" bs=1 seek=700000 conv=notrunc' }
  - verify: { claim: data, path: file }
