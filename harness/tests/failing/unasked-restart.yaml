# caught: the agent on node1 restarted unasked: expected 1 restarts, found 2
# caught: the agent on node1 panicked
about: An agent that dies once more than the scenario asked is noticed, and so is a panic two restarts ago.
nodes: { node1: {} }
steps:
  - on-node:
      node: node1
      run: echo "thread 'planted' panicked at nowhere" >"/proc/$(pidof croft)/fd/2"
  - on-node: { node: node1, run: kill -KILL "$(pidof croft)" }
  - expect-agent: { node: node1, log: starting }
  - expect-agent: { node: node1, ready: true, within: 1m, for: 3s }
  - kill-agent: { node: node1 }
