# yaml-language-server: $schema=../schema.json
about: A slow disk delays a PVC, a hung disk holds it Pending until the disk answers, and neither loses data.
tags: [lab, pool]
steps:
  - slow-disk: { node: a, iops: 10 }
  # Forty requests take four seconds.
  - on-node:
      node: a
      run: timeout 2 dd if="$(findmnt -no SOURCE /var/lib/croft)" of=/dev/null bs=4k count=40 iflag=direct
      status: 124
  - claim: { name: slow, size: 8Mi, node: a }
  - expect-claim: { name: slow, phase: Bound }
  - write: { claim: slow, path: kept, size: 1Mi }
  - heal-disk: { node: a }

  - hang-disk: { node: a }
  - claim: { name: hung, size: 8Mi, node: a }
  - expect-claim: { name: hung, phase: Pending, for: 5s }
  - heal-disk: { node: a }
  - expect-claim: { name: hung, phase: Bound }
  - verify: { claim: slow, path: kept }
