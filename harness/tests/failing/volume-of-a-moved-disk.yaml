# caught: expected the pool at /var/lib/croft on node
about: No volume is taken for absent from a pool whose disk is on another node.
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 8Mi }
  - attach-disk: { node: b, from: a }
  - expect-volume: { claim: data, on-disk: false, within: 0 }
