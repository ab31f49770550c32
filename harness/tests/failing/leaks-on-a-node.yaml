# caught: in the audit
# caught: leaked directory on node1: /var/lib/croft/volumes/planted
# caught: leaked record on node1: planted
# caught: leaked project id on node1: 4242
# caught: leaked mount on node1: /volumes/pvc-planted at /mnt/planted
# caught: leaked loop device on node1
# caught: attached twice on node1: /var/lib/croft/volumes/planted/image
# caught: XFS (planted): Corruption detected
# caught: the agent on node1 panicked
# afterwards: umount /mnt/planted && rmdir /mnt/planted && losetup -D
# afterwards: cd /var/lib/croft && rm -r volumes/planted volumes/pvc-planted records/planted.json image
# afterwards: xfs_quota -x -c 'limit -p bhard=0 4242' /var/lib/croft && dmesg --clear
about: A planted leak of each kind is found.
nodes: { node1: {} }
steps:
  - on-node:
      node: node1
      run: |
        cd /var/lib/croft
        mkdir volumes/planted volumes/pvc-planted /mnt/planted
        touch records/planted.json
        xfs_quota -x -c 'limit -p bhard=1m 4242' /var/lib/croft
        mount --bind volumes/pvc-planted /mnt/planted
        truncate -s 1M image && losetup -f image
        truncate -s 1M volumes/planted/image && losetup -f volumes/planted/image && losetup -f volumes/planted/image
        echo 'XFS (planted): Corruption detected' >/dev/kmsg
        echo "thread 'planted' panicked at nowhere" >"/proc/$(pidof croft)/fd/2"
