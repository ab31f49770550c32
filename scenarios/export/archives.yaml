# yaml-language-server: $schema=../schema.json
about: An ordinary archive restores. One that is cut short, too large or points outside its volume binds nothing and leaves nothing.
tags: [export, security, slow]
anchors:
  - &no-claim { kind: PersistentVolumeClaim, count: 0, within: 0 }
steps:
  - on-host:
      run: |
        mkdir -p site/docs evil
        echo hello >site/docs/index
        head -c 3000000 /dev/urandom >site/large
        tar -C site -czf site.tgz .
        tar -C site -cf site.tar .
        head -c 2000000 site.tar >short.tar
        tar -C site -cPf dots.tar --transform 's,^docs/index,../escaped,' docs/index
        ln -s /var/lib/croft evil/link
        tar -C evil -cf link.tar link
        tar -C site -rf link.tar --transform 's,^docs/index,link/escaped,' docs/index
  - croft: { args: [restore, site, -f, short.tar, --size, 8Mi, --node, $(NODE_a), --yes], status: 1, contains: [cut short, no claim was made] }
  - croft: { args: [restore, site, -f, site.tar, --size, 1Mi, --node, $(NODE_a), --yes], status: 1, contains: no claim was made }
  - croft: { args: [restore, site, -f, dots.tar, --size, 8Mi, --node, $(NODE_a), --yes], status: 1, contains: ../escaped }
  - croft: { args: [restore, site, -f, link.tar, --size, 8Mi, --node, $(NODE_a), --yes], status: 1, contains: link }
  - croft: { args: [restore, site, -f, site.tar, --bandwidth, 64Ki, --node, $(NODE_a), --yes], interrupt-at: " left" }
  - start-croft: { args: [restore, site, -f, site.tar, --bandwidth, 64Ki, --node, $(NODE_a), --yes], until: " left" }
  - kill-agent: { node: a }
  - end-croft: { status: 1, contains: no claim was made }
  - expect-objects: *no-claim
  - expect-pool: { node: a, volumes: 0 }
  - on-node: { node: a, run: find /var/lib/croft -name escaped, output: "" }

  # This only makes the name known to later steps.
  - claim: { name: site, size: 1Mi }
  - delete: { claim: site }
  - croft: { args: [restore, site, -f, site.tgz, --node, $(NODE_a), --yes] }
  - pod: { name: app, mounts: { /data: site } }
  - exec: { pod: app, run: cat /data/docs/index, output: hello }
  - resize: { claim: site, size: 16Mi }
  - expect-claim: { name: site, capacity: 16Mi }
