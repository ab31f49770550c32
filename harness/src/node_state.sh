#!/bin/sh
# Usage: node_state.sh POOL...
#
# Prints what the node's own tools report about each pool, and then the node's mounts, loop devices
# and kernel log. Each section starts with a line "@name". node_state.rs parses the output.
#
# The script fails if it cannot read something, so that an error is not mistaken for an empty node.
# The node's files are under $ROOT, which may be empty. $VOLUMES, $RECORDS and $IDENTITY are the
# driver's names within a pool. The last two are empty for a driver that has no such thing.

for tool in xfs_quota lsattr dmesg; do
    if ! command -v "$tool" >/dev/null; then
        echo "$tool is not on the node" >&2
        exit 1
    fi
done

# Prints the names in the directory $1. Returns 1 if it does not exist, and exits on other errors.
list_dir() {
    if names=$(LC_ALL=C ls -A "$1" 2>&1); then
        echo "$names" && return
    fi
    case $names in
        *"No such file"*) return 1 ;;
    esac
    echo "$names" >&2
    exit 1
}

# Prints the name, length, block count and block size of each block or isolated volume's file, for
# the pool in the current directory. A missing file is reported as empty.
list_backing_files() {
    grep -lsE '"mode": *"(block|image)"' "$RECORDS"/*.json | while read -r record; do
        name=${record##*/}
        name=${name%.json}
        sizes=$(stat -c '%s %b %B' "$VOLUMES/$name/image" 2>/dev/null || echo 0 0 0)
        echo "$name $sizes"
    done
}

# Prints the project quotas of the pool $1, which is the current directory. Prints nothing if its
# filesystem is mounted without project quotas.
report_quotas() {
    mount_point=$(df -P . | sed -n '2s/.*% //p')
    if ! grep -F " $mount_point " /proc/self/mounts | grep -qE 'prjquota|pqnoenforce'; then
        return
    fi
    if ! xfs_quota -f -x -c 'report -p -b -i -n -N' "$mount_point" | grep .; then
        echo "no quota report for $1" >&2
        exit 1
    fi
}

# The disks that an agent has formatted are pools of their own, just below their entry's path.
for pool; do
    for disk in "$ROOT$pool"/????????; do
        case ${disk##*/} in
            *[!0-9a-f]*) ;;
            *) set -- "$@" "$pool/${disk##*/}" ;;
        esac
    done
done

for pool; do
    echo "@pool $pool"
    list_dir "$ROOT$pool" >/dev/null || continue
    cd "$ROOT$pool" || exit

    echo @identity
    [ ! -e "./$IDENTITY" ] || echo present

    echo @volumes
    list_dir "./$VOLUMES"

    echo @projects
    # Errors are ignored, since a volume may be deleted while lsattr runs.
    lsattr -pa "./$VOLUMES" 2>/dev/null

    if [ -n "$RECORDS" ]; then
        echo @records
        list_dir "$RECORDS"

        echo @files
        list_backing_files
        echo @snapshot-records
        list_dir "snapshots/$RECORDS"
        echo @snapshots
        list_dir "snapshots/$VOLUMES"
        echo @snapshot-projects
        lsattr -pa "snapshots/$VOLUMES" 2>/dev/null
    fi

    echo @quotas
    report_quotas "$pool"

    cd /
done

echo @mounts
cat /proc/1/mountinfo || exit

echo @loops
grep -H . /sys/block/loop*/loop/backing_file 2>/dev/null

echo @kernel
kernel_log=$(dmesg) || exit
echo "$kernel_log" | grep -E 'XFS|EXT4|I/O error|BUG:|Oops|WARNING: CPU'

echo @end
