#!/bin/sh
# See ../recipes.md. Run from build/recipes/, it puts Debian's cloud kernel and an initramfs there.
set -eu
lab=../lab/lab
root=network-root
mkdir -p "$root"
install -m 644 "$($lab fetch kernel-cloud)" vmlinuz
install "$($lab fetch busybox)" ../guests/linux/requests "$root"

modules="virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci"
modules="$modules failover net_failover virtio_net"
folder=$($lab fetch modules-cloud)
for module in $modules; do
    cp "$(find "$folder/" -name "$module.ko")" "$root"
done

# Linux gives init the variable ADDRESS from its command line, and the words after -- as arguments.
cat >"$root/init" <<END
#!/busybox sh
for module in $modules; do /busybox insmod /\$module.ko; done
/busybox ip address add \$ADDRESS/24 dev eth0 && /busybox ip link set eth0 up && "\$@"
/busybox stty sane # waits until the console has sent everything
/busybox poweroff -f
END
chmod +x "$root/init"
(cd "$root" && find . | cpio --create --format=newc --quiet) >initrd
