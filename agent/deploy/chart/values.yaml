# The agent's image, as one reference such as example.com/croft:0.1.0. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Kubelet's root directory on the nodes.
kubeletDir: /var/lib/kubelet

# Where each node remembers which disk each pool is, and keeps the files of image pools.
# It must be outside every pool. Do not change it once there are volumes.
stateDir: /var/lib/croft-state

# type: image       An XFS image file that the agent makes and mounts at `path`. Without `size` it takes
#                   10Gi, or less where space is short. Raising `size` grows it.
# type: filesystem  A folder on an XFS or ext4 filesystem of its own that you mount with prjquota.
#                   If `path` is not the disk's mount point, give that as `mountPoint`.
# With `enforce: false` a pool runs without quotas, and sizes may not be enforced.
# `reserve: 5Gi` is never promised, and `overcommit: 1.5` promises the rest one and a half times.
pools:
  - name: default
    type: image
    path: /var/lib/croft

# Each has a name, and may have default (auto, true or false), reclaimPolicy, parameters and mountOptions.
storageClasses:
  - name: local
    default: auto

# Publishes disks that you prepared as local PVs. It is off while there are no classes. See docs/discovery.md.
discovery:
  # By name. Each has a hostDir, and may have the other keys of a storageClassMap entry,
  # reclaimPolicy, mountOptions, and storageClass: false if the StorageClass exists already.
  classes: {}
  # The ConfigMap's other keys. useJobForCleaning and removeNodeNotReadyTaint also grant the rights for those.
  settings: {}
  # A ConfigMap of your own to read instead. `classes` must still give its folders.
  configMap: ""
  # The image in which Jobs run a cleaner command of your own.
  jobImage: ""
  # For nodes whose hostname label is neither their name nor its first part.
  anyHostname: false

# Folders on the nodes that `kubectl croft import` may read, such as /opt/local-path-provisioner.
importFolders: []

# Deletes the claims and PVs of deleted Nodes, unattended. It is off while there are no classes. See docs/runbook.md.
autoRelease:
  # Only StorageClasses whose applications can rebuild a lost replica.
  classes: []
  # How long a Node must have been deleted, and the least time between two volumes.
  after: 30m
  interval: 1m
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# Groups that may read claims, volumes and classes, through the ClusterRole croft-view.
viewGroups: []

# Keeps the namespace labelled as one that admits privileged pods.
podSecurityLabels: true

# Keeps the scheduler from placing claims on nodes that have no room for them. Turn it off for a cluster autoscaler.
storageCapacity: true

# Looks for files that their owner has moved out of the volume's quota.
scan:
  # The rest between scans. 0s turns them off.
  every: 6h
  filesPerSecond: 1000
  # Put such files back, besides reporting them.
  repair: false

# Serves the CSI Controller service too, for tools such as csi-sanity. Kubernetes does not need it.
csiController: false

# text or json.
logFormat: text

testing:
  # Lets files in /run/croft-crash on a node stop operations halfway. Never set it on a cluster in use.
  crashPoints: false

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # More labels for all three, such as the one that your Prometheus selects by.
  labels: {}

podAnnotations: {}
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
