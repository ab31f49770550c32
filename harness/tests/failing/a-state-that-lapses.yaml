# caught: step 2 of 2
# caught: after it had held for
# afterwards: rm /run/looks
about: "`for` fails on a state that holds at first."
nodes: { node1: {} }
steps:
  - on-node: { node: node1, run: ": >/run/looks" }
  - expect-output: { node: node1, run: "echo >>/run/looks; test $(wc -l </run/looks) -lt 3", for: 1m }
