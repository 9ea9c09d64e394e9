#!/bin/sh
# Runs a command on a host of its own: no network but loopback, and no process or cgroup that outlives the command.
# Ray asks outside addresses and cloud metadata services who it is, and Slurm makes cgroups at the root that it sees.
set -eu

CONTROLLERS="memory freezer"

if [ "$1" = --inside ]; then
    shift
    ip link set lo up
    # With 127.0.0.1 alone, `getaddrinfo` tells Slurm that the host has no IPv4.
    ip address add 127.0.0.2/8 dev lo
    hostname head
    mount -t tmpfs scratch /dev/shm
    echo "127.0.0.1 localhost head node1 node2" > /dev/shm/hosts
    mount --bind /dev/shm/hosts /etc/hosts
    if [ -d /sys/fs/cgroup/memory ]; then
        mount -t tmpfs cgroups /sys/fs/cgroup
        for controller in $CONTROLLERS; do
            mkdir "/sys/fs/cgroup/$controller"
            mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
        done
    fi
    # This shell stays, since the first process must reap the daemons' orphans.
    RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/dev/shm "$@" && exit 0 || exit
fi

[ "$(id -u)" = 0 ] || { echo "the cluster tests make namespaces and cgroups, and must be run as root" >&2; exit 1; }

groups=
if [ -d /sys/fs/cgroup/memory ]; then
    for controller in $CONTROLLERS; do
        own=$(sed -n "s/^[0-9]*:$controller://p" /proc/self/cgroup)
        groups="$groups /sys/fs/cgroup/$controller$own/leakline-clusters-$$"
    done
    # shellcheck disable=SC2086
    mkdir $groups
    trap 'find $groups -depth -type d -delete' EXIT
    trap exit INT TERM
fi
(
    for group in $groups; do echo 0 > "$group/cgroup.procs"; done
    exec unshare --net --uts --ipc --cgroup --pid --mount-proc --kill-child "$0" --inside "$@"
)
