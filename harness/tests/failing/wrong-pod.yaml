# caught: restarts  expected 1, found 0
about: A wrong expectation of a pod is noticed.
steps:
  - pod: { name: app }
  - expect-pod: { name: app, restarts: 1, within: 0 }
