"""Boots a Linux guest under Debian 12's KVM and Xen, unmodified and without counters."""
import gzip
import re
import subprocess
from pathlib import Path

import guests
import harness

NO_COUNTERS = "pmu=off"
QEMU = "usr/bin/qemu-system-x86_64"
QEMU_DATA = ("usr/share/seabios/bios-256k.bin", "usr/share/qemu/linuxboot_dma.bin")
# This aid for old Windows guests has QEMU write the registers back, with the TSS marked busy. After
# that, qemu-amd refuses port access from user mode.
NO_TPR_PATCHING = "-global apic-common.vapic=off"
XEN_OPTIONS = ("dom0=pvh dom0-iommu=none dom0_mem=256M console=com1 com1=115200,8n1 cpuidle=no "
               "spec-ctrl=no xpti=no")
# Without an IOMMU, Xen does not map SeaBIOS's ACPI tables for dom0. The cloud kernel has no dom0
# console but the early one, which shows only the kernel's log.
DOM0_OPTIONS = "acpi=off earlyprintk=xen keep_bootcon"
# Or Xen would intercept the benchmark's own RDTSCs.
STEADY_TSC = "cpu=invtsc=on,x-force-features=on"


def qemu_root() -> Path:
    return Path(harness.lab("fetch", "package", "--with-depends", "qemu-system-x86"))


def qemu_files() -> dict[str, bytes]:
    root = qemu_root()
    folders = [root / "lib/x86_64-linux-gnu", root / "usr/lib/x86_64-linux-gnu"]
    loader = folders[0] / "ld-linux-x86-64.so.2"
    listing = subprocess.check_output(
        [loader, "--library-path", ":".join(map(str, folders)), "--list", root / QEMU], text=True)
    paths = [root / QEMU, loader, *(root / name for name in QEMU_DATA),
             *map(Path, re.findall(r"=> (/.*) \(", listing))]
    return {f"qemu/{path.name}": path.read_bytes() for path in paths}


def under_kvm(machine: str, initrd: Path, options: str, until: str) -> str:
    """The host is the same kernel as the guest, with the same options."""
    modules = guests.module_with_dependencies("kvm-" + machine.partition("-")[2])
    files = {**qemu_files(), "kernel": harness.fetch("kernel-cloud").read_bytes(),
             "initrd": initrd.read_bytes(), **{path.name: path.read_bytes() for path in modules}}
    script = "".join(f"insmod /{path.name}\n" for path in modules) + f"""
mount -t devtmpfs dev /dev
/qemu/ld-linux-x86-64.so.2 --library-path /qemu /qemu/qemu-system-x86_64 -L /qemu -accel kvm \\
    -cpu host -M q35,smm=off,sata=off,vmport=off -m 192 -nodefaults -display none -no-reboot \\
    -serial stdio {NO_TPR_PATCHING} \\
    -kernel /kernel -initrd /initrd -append 'console=ttyS0 {options}'
"""
    host = guests.linux(guests.shell_initramfs(script, files), f"console=ttyS0 {options}")
    return str(harness.boot_without_hypervisor(machine, *host, "--deterministic", until=until,
                                               faults=NO_COUNTERS))


def under_xen(machine: str, program: bytes, options: str, until: str) -> str:
    """As a PVH dom0, on the older QEMU: with the lab's, one tick per instruction fails for Xen."""
    root = Path(harness.lab("fetch", "package", "xen-hypervisor-4.17-amd64"))
    xen = harness.scratch_file(gzip.decompress((root / "boot/xen-4.17-amd64.gz").read_bytes()))
    kernel = harness.scratch_file(harness.fetch("kernel-cloud").read_bytes())
    script = "mount -t devtmpfs dev /dev; dmesg -n 5; exec /program >/dev/kmsg"
    initrd = guests.shell_initramfs(script, {"program": program})
    qemu_root()
    return str(harness.boot_without_hypervisor(
        machine, "--kernel", xen, "--append", f"{XEN_OPTIONS} -- {options} {DOM0_OPTIONS}",
        "--deterministic", until=until,
        faults=f"qemu=debian-12 {STEADY_TSC} qemu-args=-initrd qemu-args={kernel},{initrd}"))
