# Each spec makes its own copy of this class. A copy of `local` would keep the label of croft's
# built-in objects, and the agents would delete it.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: { name: croft }
provisioner: croft.local
volumeBindingMode: WaitForFirstConsumer
