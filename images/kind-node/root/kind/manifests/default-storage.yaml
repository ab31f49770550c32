# The node has no storage provisioner. This is the one manifest that kind applies rather than
# creates, so it is the place to turn off CoreDNS, for which there is no image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
spec:
  replicas: 0
