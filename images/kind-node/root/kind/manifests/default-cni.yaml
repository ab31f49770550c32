# The entrypoint configures the network, but kind fails unless this file creates something.
apiVersion: v1
kind: ConfigMap
metadata:
  name: static-cni
  namespace: kube-system
