#!/bin/bash
# Builds an arm64 guest from this Debian 12 machine's apt sources: DIR/vmlinuz, DIR/initrd and
# DIR/root. It runs nothing of the guest's, so it needs no emulator.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
umask 022
here=$(realpath "$(dirname "$0")") dir=$(realpath -m "$1")
packages="base-files base-passwd bash busybox-static coreutils dash dbus findutils grep hostname
    iproute2 libc-bin libstdc++6 linux-perf mawk mount munge procps python3 sed slurm-client
    slurmctld slurmd systemd systemd-sysv util-linux xz-utils"
modules="virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p"

apt() {
    "apt-$1" -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Sandbox::User=root \
        -o Dir::State::Lists="$dir/apt/lists" -o Dir::State::status="$dir/apt/status" \
        -o Dir::Cache="$dir/apt" "${@:2}"
}

download() {
    mkdir -p apt/{lists,archives}/partial
    : >apt/status
    apt get update -qq
    apt get install -qq --download-only --no-install-recommends $packages
    apt get download -qq "$(apt cache depends linux-image-arm64 | awk '/Depends/ { print $2 }')"
}

unpack() {
    for folder in bin sbin lib; do
        mkdir -p root/usr/$folder
        ln -s usr/$folder root/$folder
    done
    for package in apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C root
    done
    /usr/bin/python3 -m compileall -q -s root -p / root/usr/lib/python3.*/
}

# What the packages' own scripts would have done, and the guest cannot boot without.
configure() {
    cp root/usr/share/base-passwd/passwd.master root/etc/passwd
    cp root/usr/share/base-passwd/group.master root/etc/group
    cp root/usr/share/libc-bin/nsswitch.conf root/etc
    printf 'u %s -\n' munge slurm ann >root/usr/lib/sysusers.d/guest.conf
    echo n1 >root/etc/hostname
    printf '127.0.0.1 localhost\n127.0.0.2 n1\n' >root/etc/hosts
    tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
    ln -s mawk root/usr/bin/awk
    for name in slurmctld slurmd slurmstepd; do ln -sf $name-wlm root/usr/sbin/$name; done
    mkdir root/share root/etc/systemd/system/multi-user.target.wants
    cp "$here/commands.service" root/etc/systemd/system
    ln -s ../commands.service root/etc/systemd/system/multi-user.target.wants
}

boot_files() {
    dpkg-deb -x linux-image-*.deb kernel
    version=$(ls kernel/lib/modules)
    depmod -b kernel "$version"
    mkdir -p early/{dev,root}
    modprobe -d kernel -S "$version" --show-depends -a $modules |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >needed
    xargs cp -t early <needed
    xargs -n 1 basename <needed >early/modules
    cp root/bin/busybox early
    cat >early/init <<'END'
#!/busybox sh
for module in $(/busybox cat /modules); do /busybox insmod "/$module"; done
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t 9p -o trans=virtio share /root/share
exec /busybox switch_root /root /lib/systemd/systemd
END
    chmod +x early/init
    (cd early && find . | cpio --quiet -o -H newc) >initrd
    mv "kernel/boot/vmlinuz-$version" vmlinuz
}

mkdir -p "$dir"
cd "$dir"
rm -rf apt early kernel root vmlinuz linux-image-*.deb
download
unpack
configure
boot_files
rm -r apt early kernel needed linux-image-*.deb
