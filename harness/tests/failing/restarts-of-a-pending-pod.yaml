# caught: step 3 of 3
# caught: restarts  expected 0, found nothing
about: A pod that has never run does not count as one that has never restarted.
steps:
  - claim: { name: data, size: 1Pi }
  - pod: { name: app, mounts: { /data: data }, wait: false }
  - expect-pod: { name: app, restarts: 0, within: 0 }
