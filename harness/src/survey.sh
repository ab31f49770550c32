#!/bin/sh
# survey POOL...
# Prints what the node's own tools say of each pool, then its mounts, loop devices and kernel log.
# It fails where it cannot look, since that must not pass for there being nothing to see.
for tool in xfs_quota lsattr dmesg; do
    command -v "$tool" >/dev/null || { echo "$tool is not on the node" >&2 && exit 1; }
done

list() {
    names=$(LC_ALL=C ls -A "$1" 2>&1) && echo "$names" && return
    case $names in *"No such file"*) return 1 ;; esac
    echo "$names" >&2
    exit 1
}

for pool; do
    echo "@pool $pool"
    list "$ROOT$pool" >/dev/null || continue
    cd "$ROOT$pool" || exit
    echo @records
    list records
    echo @volumes
    list volumes
    echo @projects
    # A volume may be deleted in between.
    lsattr -pa volumes 2>/dev/null
    echo @files
    grep -lsE '"mode": *"(block|image)"' records/*.json | while read -r record; do
        name=${record#records/} && name=${name%.json}
        echo "$name $(stat -c '%s %b %B' "volumes/$name/image" 2>/dev/null || echo 0 0 0)"
    done
    echo @quotas
    filesystem=$(df -P . | sed -n '2s/.*% //p')
    if grep -F " $filesystem " /proc/self/mounts | grep -qE 'prjquota|pqnoenforce'; then
        xfs_quota -f -x -c 'report -p -b -i -n -N' "$filesystem" | grep . || { echo "no quota report for $pool" >&2 && exit 1; }
    fi
    cd /
done
echo @mounts
cat /proc/1/mountinfo || exit
echo @loops
grep -H . /sys/block/loop*/loop/backing_file 2>/dev/null
echo @kernel
log=$(dmesg) || exit
echo "$log" | grep -E 'XFS|EXT4|I/O error|BUG:|Oops|WARNING: CPU'
echo @end
