# yaml-language-server: $schema=../schema.json
about: When kubelet fails to register the agent, the agent is not Ready, and tries again until it works.
tags: [crash]
steps:
  - stop-agent: { node: a }
  # Kubelet refuses a driver whose topology contradicts the node's labels.
  - patch: { node: a, merge: { metadata: { labels: { topology.croft.local/node: another } } } }
  - start-agent: { node: a, wait: false }
  - expect-agent: { node: a, ready: false, log: collision, within: 2m }
  - patch: { node: a, merge: { metadata: { labels: { topology.croft.local/node: null } } } }
  - expect-agent: { node: a, ready: true }
  - expect-object: { node: a, matches: { metadata: { labels: { topology.croft.local/node: $(NODE_a) } } } }
