# yaml-language-server: $schema=../schema.json
about: A disk that fails every request provisions nothing, and its volumes are whole once it works again.
tags: [lab, pool, slow]
steps:
  - claim: { name: old, size: 8Mi, node: a }
  - expect-claim: { name: old, phase: Bound }
  - write: { claim: old, path: kept, size: 1Mi }

  - fail-disk: { node: a }
  - on-node:
      node: a
      run: dd if="$(findmnt -no SOURCE /var/lib/croft)" of=/dev/null bs=4k count=1 iflag=direct
      fails: EIO
  - claim: { name: new, size: 8Mi, node: a }
  - expect-event: { claim: new, reason: ProvisioningFailed }
  - expect-claim: { name: new, phase: Pending }

  # XFS has shut down, and stays so until it is mounted again.
  - heal-disk: { node: a }
  - reboot: { node: a }
  - verify: { claim: old, path: kept }
  - claim: { name: later, size: 8Mi, node: a }
  - expect-claim: { name: later, phase: Bound }
