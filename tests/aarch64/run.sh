#!/usr/bin/env bash
# Runs a command on an emulated AArch64 machine with a real kernel, real PyTorch and no network: by default, check.sh.
# docs/aarch64.md lists what this needs and its settings.
#
#     tests/aarch64/run.sh [COMMAND...]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=$(realpath "$here/../..")
pages=${PAGES:-4k}
torch=${TORCH:-2.10.0}
cpu=${CPU:-max,pauth-impdef=on}
cache=${CACHE:-$checkout/target/aarch64}
# That of the guest's Debian, so that bytecode can be compiled here.
python=$(uv python find "${GUEST_PYTHON:-3.13}")
mkdir -p "$cache"
cache=$(realpath "$cache")

install() { uv pip install --quiet --compile-bytecode --python "$python" --python-platform aarch64-manylinux_2_40 --target "$@"; }
debian() { mmdebstrap --quiet --variant=extract --arch=arm64 --include="$2" trixie "$1"; }

# Has `fill_$1` fill a folder, and makes a disk of it. Does nothing if `$2.img` is there.
disk() {
    local folder=$cache/$2
    [ ! -e "$folder.img" ] || return 0
    rm -rf "$folder"
    "fill_$1" "$folder"
    mke2fs -q -F -t ext2 -b 4096 -i 8192 -d "$folder" "$folder.new" "$(($(du -sm "$folder" | cut -f1) * 5 / 4 + 500))M" >/dev/null
    mv "$folder.new" "$folder.img"
    rm -rf "$folder"
}

fill_system() {
    debian "$1" base-files,bash,coreutils,dash,g++,grep,libc-bin,libjemalloc2,libpython3-dev,libtcmalloc-minimal4t64,mount,procps,python3,sed,util-linux
    ln -s gcc "$1/usr/bin/cc"
    ln -s g++ "$1/usr/bin/c++"
    echo 'root:x:0:0::/root:/bin/sh' >"$1/etc/passwd"
    mkdir -p "$1"/{dev,proc,sys,tmp,packages,checkout}
    "$python" -m compileall -q -x sitecustomize "$1/usr/lib/python3.13"
}

# A virtual environment. leakline changes more often, and so is on the next disk.
fill_packages() {
    local packages=$1/lib/python3.13/site-packages
    install "$packages" "torch==$torch" numpy pytest
    echo /checkout/site-packages >"$packages/checkout.pth"
    echo 'home = /usr/bin' >"$1/pyvenv.cfg"
    mkdir "$1/bin"
    ln -s /usr/bin/python3 "$1/bin/python"
}

fill_checkout() {
    if [ -z "${WHEEL:-}" ]; then
        rm -rf "$cache/dist"
        (cd "$checkout" && CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
            maturin build --release --target aarch64-unknown-linux-gnu --out "$cache/dist")
    fi
    install "$1/site-packages" "${WHEEL:-$(echo "$cache"/dist/*.whl)}"
    sed -i '1c #!/packages/bin/python' "$1/site-packages/bin/leakline"
    cp -r "$checkout"/{benchmarks,examples,tests,pyproject.toml} "$1"
    printf '%q ' "${command[@]}" >"$1/command"
}

# Debian's kernels have their drivers for disks as modules.
debians_kernel() {
    debian "$kernel/files" "busybox-static,$1"
    mkdir "$kernel/start"
    cp "$kernel/files/usr/bin/busybox" "$kernel/start"
    for module in virtio_mmio virtio_blk crc16 crc32c_generic mbcache jbd2 ext4; do
        find "$kernel/files" -name "$module.ko.xz" -exec xz -dc {} \; >"$kernel/start/$module.ko"
        [ ! -s "$kernel/start/$module.ko" ] || echo "$module.ko" >>"$kernel/start/modules"
    done
    cp "$kernel"/files/boot/vmlinuz-* "$kernel/Image"
}

own_kernel() {
    debian "$kernel/files" busybox-static,linux-source
    mkdir "$kernel/start"
    cp "$kernel/files/usr/bin/busybox" "$kernel/start"
    touch "$kernel/start/modules"
    tar -xf "$kernel"/files/usr/src/linux-source-*.tar.xz -C "$kernel/files"
    (
        cd "$kernel"/files/linux-source-*/
        export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
        make -s tinyconfig
        scripts/kconfig/merge_config.sh .config "$here/kernel.config" >/dev/null
        make -s Image
        cp arch/arm64/boot/Image "$kernel"
    )
}

command=("$@")
[ $# -gt 0 ] || command=(tests/aarch64/check.sh)
kernel=$cache/kernel-$pages
if [ ! -e "$kernel/Image" ]; then
    rm -rf "$kernel"
    mkdir "$kernel"
    case $pages in
        4k) debians_kernel linux-image-arm64 ;;
        16k) debians_kernel linux-image-arm64-16k ;;
        64k) own_kernel ;;
        *) echo 'PAGES must be 4k, 16k or 64k' >&2 && exit 2 ;;
    esac
    rm -rf "$kernel/files"
fi
cp "$here/init.sh" "$kernel/start/init"
(cd "$kernel/start" && find . | cpio --quiet -o -H newc) >"$kernel/start.cpio"
disk system system
disk packages "torch-$torch"
rm -f "$cache/checkout.img"
disk checkout checkout

# The guest finds its disks in the opposite order.
disks=()
for name in checkout "torch-$torch" system; do
    disks+=(-drive "if=none,id=$name,format=raw,snapshot=on,file=$cache/$name.img" -device "virtio-blk-device,drive=$name")
done
qemu-system-aarch64 -machine "${MACHINE:-virt}" -cpu "$cpu" -smp 1 -m 4G -nic none -display none -monitor none -serial stdio \
    -no-reboot -kernel "$kernel/Image" -initrd "$kernel/start.cpio" -append 'console=ttyAMA0 quiet panic=-1' \
    "${disks[@]}" </dev/null | tee "$cache/console.log"
grep -q '^the command ended with status 0' "$cache/console.log"
