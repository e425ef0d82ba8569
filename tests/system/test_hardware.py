"""Machines that differ from the usual one: their ports, screens, clocks, memory and firmware."""
import contextlib
import re
import struct
import subprocess

import pytest

import display
import guests
import harness
from display import arguments

MIB, GIB = 2**20, 2**30
SCREEN = arguments("-device VGA,romfile=,addr=8")
COUNTED = guests.Counted(work=1000, cpuid=100)
STOPPED = "tally: all VMs have stopped"

# What the firmware does is the same whichever CPU runs it.
only_on_qemu = pytest.mark.machines(harness.QEMU_AMD)


@contextlib.contextmanager
def booted(machine, folder, args, faults, quirks=False, cores=1, **files):
    """The whole serial line, the firmware's part included."""
    options = dict(zip(args[::2], args[1::2]))
    for name in "kernel", "initrd":
        if f"--{name}" in options:
            files[name], options[f"--{name}"] = options[f"--{name}"], name
    vm = guests.section("guest", [word for pair in options.items() for word in pair])
    files["tally.conf"] = guests.file_of(f"[hypervisor]\ninterval = 0\n{vm}".encode())
    files["tally.efi"] = harness.BUILD / "tally.efi"
    files["BOOTX64.EFI"] = guests.FOLDER / "quirks.efi" if quirks else files["tally.efi"]
    disk = folder / "disk.img"
    subprocess.run(["mformat", "-i", disk, *"-C -F -h 16 -s 63 -t 80 ::".split()], check=True)
    subprocess.run(["mmd", "-i", disk, "::/EFI", "::/EFI/BOOT"], check=True)
    for name, path in files.items():
        subprocess.run(["mcopy", "-i", disk, path, f"::/EFI/BOOT/{name}"], check=True)
    with harness.lab_machine(machine, "--disk", disk, "--memory", 256, "--cores", cores,
                             faults=faults) as line:
        yield harness.Stream(line.fileno(), harness.BOOT_SECONDS)


def await_exact_counts(line):
    line.expect(STOPPED)
    run = harness.Run(harness.CLEAN, line.text, "")
    COUNTED.check(run.final)
    return run


def spcr(folder, address, in_memory, baud_code):
    """A table of revision 2, as the lab's settings."""
    place = struct.pack("<4BQ", 0, 32, 0, 3, address) if in_memory else \
        struct.pack("<4BQ", 1, 8, 0, 1, address)
    (folder / "spcr").write_bytes(bytes(4) + place + bytes(6) + bytes([baud_code]) + bytes(21))
    return arguments(f"-acpitable sig=SPCR,rev=2,data={folder}/spcr")


@only_on_qemu
@pytest.mark.parametrize("uart, place", [("com2", "0x2f8"), ("pci", "0x[0-9a-f]{4}")])
def test_the_only_serial_port_is_found(machine, uart, place):
    run = COUNTED.boot(machine, faults=f"uart={uart}")
    COUNTED.check(run.final)
    assert re.search(rf"serves the serial port at {place}\b", run.output)
    assert run.output.startswith("tally: AMD SVM")


@only_on_qemu
def test_the_firmwares_console_comes_before_com1_and_keeps_its_rate(machine, tmp_path):
    com1 = arguments(f"-chardev file,id=other,path={tmp_path}/com1",
                     "-device isa-serial,chardev=other,index=0")
    faults = "uart=com2" + com1 + spcr(tmp_path, 0x2f8, False, 6)
    with booted(machine, tmp_path, COUNTED.args, faults) as line:
        await_exact_counts(line)
    on_com1 = (tmp_path / "com1").read_text("latin-1")
    assert "0x2f8 (the firmware's console), 57600 baud; there is also 0x3f8 (COM1)" in on_com1
    assert "tally: " not in on_com1


@only_on_qemu
def test_a_card_that_is_the_firmwares_console_keeps_its_divisor(machine, tmp_path):
    """Its clock is unknown, so the table's rate cannot be set."""
    card = re.search(r"serial port at (0x\w+)", COUNTED.boot(machine, faults="uart=pci").output)
    faults = "uart=pci" + spcr(tmp_path, int(card[1], 16), False, 7)
    with booted(machine, tmp_path, COUNTED.args, faults) as line:
        line.expect(rf"{card[1]} \(the firmware's console\), at the firmware's rate")
        await_exact_counts(line)


@only_on_qemu
@pytest.mark.parametrize("setting, why", [("com3", "no UART answers there"),
                                          ("mmio32 0x2000000", "that address is in RAM"),
                                          ("mmio8 0x700000000000", "has not mapped that address")])
def test_a_wrong_serial_setting_is_refused_with_the_ports_that_exist(machine, setting, why):
    run = harness.boot(machine, *COUNTED.args, "--set", f"serial={setting}")
    assert re.search(rf"tally: error: --set serial = .*{why}; there is also 0x3f8 \(COM1\)",
                     run.ended_with(harness.BAD_INPUT).output)


@only_on_qemu
def test_a_machine_without_a_uart_is_used_by_its_screen_and_keyboard(machine, tmp_path):
    monitor = display.Monitor(tmp_path)
    faults = "uart=none" + SCREEN + monitor.settings
    with booted(machine, tmp_path, guests.bare("idle", memory="2M"), faults):
        text = monitor.expect("tally: vm guest started")
        assert re.search(r"serial +none found: turn one on in the firmware's settings", text)
        assert "core 0 serves the screen and any PS/2 keyboard, between its guests' turns" in text
        monitor.type("Vm stx\bop --all")
        monitor.expect("tally: > Vm stop --all")
        monitor.type("\r")
        monitor.expect(f"(?s)^[^?]*STATE:0:0:VM = stopped: on request\n{STOPPED}")


@only_on_qemu
def test_a_refusal_stays_on_the_screen_until_a_key_is_pressed(machine, tmp_path):
    monitor = display.Monitor(tmp_path)
    with booted(machine, tmp_path, COUNTED.args, "cpu=svm=off" + SCREEN + monitor.settings) as line:
        line.expect(r"(?s)Tallyvisor preflight.*  CPU .*no SVM: turn on.*Press a key")
        assert sum(map(bool, monitor.picture()[1])) > 5000
        assert "failed to start" not in line.text
        monitor.type("x")
        line.expect("failed to start")


@pytest.mark.parametrize("machine, faults, cores, advice", [
    (harness.QEMU_AMD, "smp=threads=2", 2, r"cores +2, .*turn SMT off.*clock .*power saving off"),
    (harness.QEMU_AMD, "", 2, r"counters +6, to be tested\s+cores +2\s+clock"),
    (harness.BOCHS_INTEL, "", 1, r"counters +4 general and 3 fixed, to be tested\s+cores +1\s"),
], ids=["smt", "plain-amd", "plain-intel"])
def test_the_preflight_says_what_to_change(machine, tmp_path, faults, cores, advice):
    with booted(machine, tmp_path, guests.bare("", memory="2M"), faults, cores=cores) as line:
        line.expect(STOPPED)
    assert re.search(advice, line.text, re.DOTALL)


@only_on_qemu
def test_a_machine_with_no_way_to_report_is_refused(machine):
    run = harness.boot(machine, *COUNTED.args, "--set", "serial=off")
    run.ended_with(harness.MACHINE_FAILED)
    assert "neither a serial port nor a framebuffer" in run.output


@only_on_qemu
def test_last_words_after_the_firmware_has_gone_reach_the_screen(machine, tmp_path):
    monitor = display.Monitor(tmp_path)
    with booted(machine, tmp_path, guests.bare("", memory="1G"),
                "uart=none" + SCREEN + monitor.settings):
        monitor.expect(r"tally: error: tally.conf:\d+: too little memory: vm guest needs 1024 MiB")


@only_on_qemu
def test_the_clock_needs_neither_cpuid_nor_pit_nor_hpet(machine):
    run = COUNTED.boot(machine, "--deterministic", faults="qemu-machine=pit=off,hpet=off")
    [khz] = re.findall(r"TSC at (\d+) kHz, measured against the firmware's timer", run.output)
    assert int(khz) == pytest.approx(1_000_000, rel=0.001)


@only_on_qemu
def test_without_acpi_the_firmware_itself_lists_the_cores(machine):
    run = COUNTED.boot(machine, "--host-cores", 2, faults="qemu-machine=acpi=off")
    assert "tally: core 1: APIC ID 1," in run.output
    COUNTED.check(run.final)


def test_awkward_firmware_is_survived(machine, tmp_path):
    """See tests/guests/firmware/quirks.c. The guest is larger than any range of free memory."""
    # Both CPUs have five-level paging, and Intel's has AMX, for an XSAVE area of 11 KiB.
    cpu = "cpu=la57=on" if machine == harness.QEMU_AMD else "cpu=sapphire_rapids"
    args = *COUNTED.args[:-1], "32M"
    with booted(machine, tmp_path, args, cpu, quirks=True, cores=2) as line:
        run = await_exact_counts(line)
    assert re.findall(r"quirks: ([a-z ]+)", run.output) == ["stale key", "left", "five levels"]
    assert re.findall(r"^  (\w+) ", run.output, re.M) == [
        "serial", "screen", "firmware", "CPU", "guests", "counters", "cores", "clock"]
    assert re.search("TSC at .*; x2APIC", run.output)
    assert [line for line in run.messages if "warning" in line] == [
        "warning: 256 KiB of RAM are left unused: the firmware has not made them write-back"]


def memory_module(folder, address):
    """64 MiB that the firmware does not list, as the lab's settings. Its file can be read."""
    with open(folder / "module", "wb") as file:
        file.truncate(64 * MIB)
    return "cpu=phys-bits=42" + arguments(
        "-m slots=1,maxmem=600G",
        f"-object memory-backend-file,id=far,size=64M,share=on,mem-path={folder}/module",
        f"-device pc-dimm,memdev=far,addr={address:#x}")


@only_on_qemu
def test_ram_above_512_gib_holds_a_guest(machine, tmp_path):
    far = guests.file_of(struct.pack("<2Q", 513 * GIB, 64 * MIB))
    faults = memory_module(tmp_path, 513 * GIB)
    with booted(machine, tmp_path, (*COUNTED.args[:-1], "32M"), faults, quirks=True,
                **{"high-ram": far}) as line:
        await_exact_counts(line)
    assert guests.COUNTED.read_bytes()[:256] in (tmp_path / "module").read_bytes()


@only_on_qemu
def test_a_uart_in_memory_above_512_gib_is_driven(machine, tmp_path):
    """QEMU has no such UART, so plain memory stands in, with its transmitter always empty."""
    monitor = display.Monitor(tmp_path)
    faults = memory_module(tmp_path, 513 * GIB) + spcr(tmp_path, 513 * GIB, True, 7)
    with open(tmp_path / "module", "r+b") as file:
        file.write(struct.pack("<8I", 0, 0xfe, 0, 0, 0, 0x60, 0, 0))
    with booted(machine, tmp_path, COUNTED.args, faults + SCREEN + monitor.settings) as line:
        line.expect(r"mmio32 0x8040000000 \(the firmware's console\), at the firmware's rate")
        monitor.expect(STOPPED)
    last_sent, *registers = struct.unpack("<8I", (tmp_path / "module").read_bytes()[:32])
    assert chr(last_sent).isprintable() or chr(last_sent) in "\r\n"
    assert registers == [0, 0xc1, 3, 3, 0x60, 0, 0xa5]


@only_on_qemu
def test_only_the_display_and_its_bridge_may_still_master_the_bus(machine, tmp_path):
    """This machine also has half of its RAM above 4 GiB, and the guest needs some of that."""
    monitor = display.Monitor(tmp_path)
    faults = "qemu-machine=max-ram-below-4g=128M" + monitor.settings + arguments(
        "-device pcie-root-port,id=one,chassis=1,addr=8 -device virtio-rng-pci,bus=one",
        "-device pcie-root-port,id=two,chassis=2,addr=9 -device bochs-display,romfile=,bus=two",
        "-device qemu-xhci,addr=a -device usb-ehci,addr=b")
    with booted(machine, tmp_path, (*COUNTED.args[:-1], "160M"), faults) as line:
        await_exact_counts(line)
        monitor.expect(STOPPED)
        places = {"disk": (0, 1), "random": (1, 0), "its bridge": (0, 8), "xHCI": (0, 10),
                  "EHCI": (0, 11), "display's bridge": (0, 9)}
        assert [name for name, place in places.items() if monitor.is_bus_master(*place)] == [
            "display's bridge"]


@only_on_qemu
def test_bus_mastering_can_be_left_alone(machine, tmp_path):
    monitor = display.Monitor(tmp_path)
    faults = monitor.settings + arguments("-device qemu-xhci,addr=a")
    with harness.session(machine, *guests.bare("idle", memory="2M"), "--set", "bus_mastering=keep",
                         faults=faults) as session:
        session.expect("(?s)tally: bus mastering is kept.*vm guest started")
        assert monitor.is_bus_master(0, 1)


def test_the_image_suits_firmware_that_enforces_nx():
    headers = subprocess.check_output(["objdump", "-ph", harness.BUILD / "tally.efi"], text=True)
    assert re.search(r"SectionAlignment\s+00001000\n(?s:.*)NX_COMPAT", headers)
    sections = re.findall(r"^ +\d+ (\.\w+) +\w+ +(\w+) .*\n +(.*)", headers, re.M)
    assert {".text", ".data", ".sbat"} <= {name for name, _, _ in sections}
    for name, address, flags in sections:
        assert int(address, 16) % 4096 == 0 and ("READONLY" in flags or "CODE" not in flags), name
    assert re.search(rb"\0sbat,1,(.*,){3}.*\ntallyvisor,1,(.+,){3}.+\n",
                     (harness.BUILD / "tally.efi").read_bytes())


@harness.shared
def selftested(machine):
    """One core has a guest, which must not notice, and the other has never had one."""
    conf = guests.configuration(guests.small("idle", "idle"),
                                guests.section("guest", COUNTED.args, autostart="no"))
    with harness.session(machine, conf, "--host-cores", 2, *guests.ONLY_FINAL_REPORT) as session:
        session.expect("vm idle started")
        session.command("selftest", "selftest: ---- end")
        session.command("vm start guest", "guest: .*STATE.*finished")
        return session.stop_guest("idle")


def test_the_selftest_finds_no_residue_on_any_core(machine):
    block = selftested(machine).lines_after("tally: selftest: ")
    for core in 0, 1:
        for occasions in "1 run", "1000 exits", "100 interrupts":
            [(rounds, counts)] = re.findall(rf"core {core}: (\d+) rounds, {occasions}: (.*)",
                                            "\n".join(block))
            assert counts == f"instructions={4 * int(rounds)} (0) loads={rounds} (0) " \
                             f"stores={rounds} (0)"
    assert block[-2] == "2 of 2 cores tested: all counts are exact"
    assert any(line.split()[0] == "CPU" for line in block)


@only_on_qemu
def test_the_selftest_claims_nothing_without_counters(machine):
    with harness.session(machine, *guests.bare("idle", memory="2M"), faults="pmu=off") as session:
        session.expect("vm guest started")
        block = session.command("selftest", "selftest: ---- end")
    assert "core 0: not tested: " in block and "no core could be tested" in block


def test_counts_stay_exact_after_a_selftest(machine):
    run = selftested(machine)
    COUNTED.check(run.final)
    assert run.final.names("COVERAGE") == run.reports("idle")[-1].names("COVERAGE") == []


def test_a_report_says_what_else_moved_the_numbers_or_why_it_cannot(machine):
    final = selftested(machine).final
    assert final.names("MACHINE") == ["SMIS", "EFFECTIVE_KHZ"]
    if machine == harness.QEMU_AMD:
        assert final.lines["MACHINE", "SMIS"] == "unavailable: only Intel's CPUs keep a count"
    # The lab's cores have one frequency.
    tsc_khz = int(re.search(r"TSC at (\d+) kHz", selftested(machine).output)[1])
    assert final.number("MACHINE", "EFFECTIVE_KHZ") == pytest.approx(tsc_khz, rel=0.05)
