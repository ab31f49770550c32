#!/bin/sh
# survey POOL...
# Prints what the node's own tools say of each pool, then its mounts, loop devices and kernel log.
for pool; do
    echo "@pool $pool"
    cd "$ROOT$pool" 2>/dev/null || continue
    echo @records
    ls -A records 2>/dev/null
    echo @volumes
    ls -A volumes 2>/dev/null
    echo @projects
    lsattr -pa volumes 2>/dev/null
    echo @quotas
    filesystem=$(df -P . | sed -n '2s/.*% //p')
    xfs_quota -f -x -c 'report -p -b -i -n -N' "$filesystem" 2>/dev/null
    cd /
done
echo @mounts
cat /proc/1/mountinfo
echo @loops
grep -H . /sys/block/loop*/loop/backing_file 2>/dev/null
echo @kernel
dmesg | grep -E 'XFS|EXT4|I/O error|BUG:|Oops|WARNING: CPU'
echo @end
