apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: { enabled: false }
  webhook: { enabled: true }
  x509: { clientCAFile: /etc/lab/ca.crt }
authorization: { mode: Webhook }
tlsCertFile: /etc/lab/kubelet.crt
tlsPrivateKeyFile: /etc/lab/kubelet.key
# Nothing answers there. Without an address, every pod would get a warning.
clusterDNS: [10.96.0.10]
makeIPTablesUtilChains: false
# Scenarios wait on statistics and on pod syncs, which by default come once a minute.
volumeStatsAggPeriod: 5s
syncFrequency: 10s
# Without a cap, each kill of the agent would double the wait for its restart.
featureGates: { KubeletCrashLoopBackOffMax: true }
crashLoopBackOff: { maxContainerRestartPeriod: 1s }
# No image can be pulled again, so none may be collected.
imageGCHighThresholdPercent: 100
