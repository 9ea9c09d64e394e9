#!/busybox sh
# The guest's first process. It mounts the disks that run.sh made, runs the command and turns the machine off.
/busybox mkdir -p /bin /dev /new
/busybox --install -s /bin
export PATH=/bin
for module in $(cat /modules); do insmod "/$module"; done
mount -t devtmpfs none /dev
mount -t ext2 /dev/vda /new
mount -t ext2 /dev/vdb /new/packages
mount -t ext2 /dev/vdc /new/checkout
mount -t proc none /new/proc
mount -t sysfs none /new/sys
mount -t tmpfs none /new/tmp
mkdir /dev/shm /dev/pts
mount -t tmpfs none /dev/shm
mount -t devpts none /dev/pts 2>/dev/null
ln -s /proc/self/fd /dev/fd
mount --move /dev /new/dev
cp /busybox /new
export PATH=/checkout/site-packages/bin:/packages/bin:/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8 LEAKLINE_TEST_PATIENCE=1800
exec /busybox switch_root /new /usr/bin/bash -c '
    ldconfig
    cd /checkout
    bash command </dev/null 2>&1 | cat
    echo "the command ended with status ${PIPESTATUS[0]}"
    /busybox poweroff -f'
