"""Boots a Linux guest under Debian 12's KVM, unmodified and without counters."""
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


def qemu_files() -> dict[str, bytes]:
    root = Path(harness.lab("fetch", "package", "--with-depends", "qemu-system-x86"))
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
