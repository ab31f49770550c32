# yaml-language-server: $schema=../schema.json
about: croft passes Kubernetes' storage suites for provisioning, expansion and scheduling.
tags: [kubernetes, slow]
nodes: { a: {}, b: {} }
steps:
  - storage-suites:
      names:
        - provisioning
        - volume-expand
        - ephemeral
        - volume-stress
        - topology
        - capacity
        # No spec of the rest runs for croft. They are here so that every spec is counted.
        - disruptive
        - pvc-deletion-performance
        - snapshottable
        - snapshottable-stress
        - volume-lifecycle-performance
        - volume-modify
        - volume-modify-stress
        - volumegroupsnapshottable
        - volumeLimits
      except:
        # croft refuses a StorageClass that binds before a pod has a node.
        - (immediate binding)
        - (immediate-binding)
        # This spec deploys a volume populator, whose image the lab does not have.
        - with any volume data source
