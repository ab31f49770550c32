# The agent's image, as one reference such as example.com/croft:0.1.0. Required.
image: ""
imagePullPolicy: IfNotPresent

# Kubelet's root directory on the nodes.
kubeletDir: /var/lib/kubelet

# Where each node remembers which disk each pool is. It must be outside every pool.
stateDir: /var/lib/croft-state

# Each path must exist, on an XFS filesystem of its own that is mounted with prjquota.
# With `enforce: false` a pool accepts any filesystem, and sizes may not be enforced.
pools:
  - name: default
    type: filesystem
    path: /var/lib/croft
    enforce: true

affinity: {}
nodeSelector:
  kubernetes.io/os: linux

# Volumes must be mounted and deleted on tainted nodes too, above all under disk pressure.
tolerations:
  - operator: Exists

resources:
  requests:
    cpu: 10m
    memory: 32Mi

priorityClassName: system-node-critical

# Do not set maxSurge: kubelet accepts one agent a node.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 1
