"""OpenIPMI's simulated BMC on the loopback address, and Debian's ipmitool to reach it.

The two packages are only unpacked into the lab's cache. Installed, they would bring services.
"""
import contextlib
import functools
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

import harness
import wire

PASSWORD = "open-sesame"

CONFIGURATION = """\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  allowed_auths_admin md5
  guid 00112233445566778899aabbccddeeff
endlan
sol "{serial}" 115200
user 2 true "admin" "{password}" admin 10 md5
"""
COMMANDS = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02 persist_sdr
mc_enable 0x20
"""


@functools.cache
def program(name: str) -> list[str]:
    """With the libraries that came with it."""
    root = Path(harness.lab("fetch", "package", "--with-depends", "ipmitool", "openipmi"))
    folders = f"{root}/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu"
    return [f"{root}/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "--library-path", folders,
            f"{root}/usr/bin/{name}"]


class Bmc:
    def __init__(self, folder: Path, port: int) -> None:
        self.script = folder / "ipmitool"
        words = [*program("ipmitool"), "-I", "lanplus", "-C", "3", "-H", "127.0.0.1",
                 "-p", str(port), "-U", "admin"]
        self.script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        self.script.chmod(0o755)

    def port(self, options: str = f"-P {PASSWORD}", before: str = "") -> str:
        return f"exec:{before}{self.script} {options} sol activate"

    def answers(self) -> bool:
        return not subprocess.run([self.script, "-P", PASSWORD, "-R", "1", "mc", "guid"],
                                  capture_output=True, timeout=harness.BOOT_SECONDS).returncode


@contextlib.contextmanager
def in_front_of(line: str, folder: Path):
    """A BMC whose serial port is a running machine's `--listen` socket."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with wire.serial_port(wire.plug_into(line)) as (serial, _):
        (folder / "lan.conf").write_text(CONFIGURATION.format(port=port, serial=serial,
                                                              password=PASSWORD))
        (folder / "commands").write_text(COMMANDS)
        with harness.started([*program("ipmi_sim"), "-n", "-c", "lan.conf", "-f", "commands",
                              "-s", folder], cwd=folder, stdin=subprocess.DEVNULL,
                             env={**os.environ, "HOME": str(folder)}) as simulator:
            bmc = Bmc(folder, port)
            deadline = time.monotonic() + harness.BOOT_SECONDS
            while not bmc.answers():
                assert simulator.poll() is None and time.monotonic() < deadline
            yield bmc
