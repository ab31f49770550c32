apiVersion: v2
name: croft
description: Node-local volumes with enforced sizes, as XFS project-quota directories
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
