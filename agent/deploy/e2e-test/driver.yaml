# Describes croft to Kubernetes' storage suites:
# e2e.test --storage.testdriver THIS_FILE --repo-root THIS_DIRECTORY
StorageClass:
  FromFile: class.yaml
DriverInfo:
  Name: croft.local
  TopologyKeys: [topology.croft.local/node]
  # The suites ask for the smallest size, which must hold their files of 1 MiB and 100 MiB.
  SupportedSizeRange: { Min: 256Mi }
  MaxFileSize: 104857600
  SupportedMountOption: { noatime: {} }
  StressTestOptions: { NumPods: 3, NumRestarts: 2 }
  Capabilities:
    persistence: true
    block: true
    exec: true
    fsGroup: true
    multipods: true
    singleNodeVolume: true
    readWriteOncePod: true
    multiplePVsSameID: true
    pvcDataSource: true
    controllerExpansion: true
    nodeExpansion: true
    topology: true
    capacity: true
