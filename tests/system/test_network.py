"""Networks between guests: bare guests for what goes wrong, and Debian's Linux for real use."""
import hashlib
import re

import pytest

import audit
import guests
import harness
import sessions
from guests import small
from networked import linux

PINGS, BURSTS, BURST_FRAMES = 40, 10, 32
QUEUE_FRAMES = BUFFERS = 128

# VM 0 is `idle`, so these have the indexes 1 and 2.
ECHO, NEAR_ECHO = 1, 2
BARE = {
    "echo": ("direct net net_echo", {"cores": 1, "interrupts": "direct"}),
    "near_echo": ("net net_echo", {"cores": 0}),
    "ping": (f"net={ECHO} net_ping={PINGS}", {"cores": 0}),
    "near_ping": (f"net={NEAR_ECHO} net_ping={PINGS}", {"cores": 0}),
    "flood": ("net net_flood", {"cores": 2}),
    "burst": ("net net_flood=8", {"cores": 2}),
    "stalled": ("net net_stall", {"cores": 1}),
    "stranger": ("net net_echo", {"cores": 0, "network": "other"}),
}

bare = pytest.mark.parametrize("machine", [
    harness.QEMU_AMD, pytest.param(harness.BOCHS_INTEL, marks=pytest.mark.long)],
    indirect=True, scope="module")


@pytest.fixture(scope="module")
def lab(machine):
    """Core 3 serves the link."""
    sections = (small(name, words, "4M", **{"network": "lan", "autostart": "no", **keys})
                for name, (words, keys) in BARE.items())
    with sessions.running(machine, *sections, args=("--host-cores", 4)) as running:
        yield running.console


def until_report(console, command, vm):
    """Types a command, and returns the output and that VM's next report."""
    text = console.command(command, rf"\n{vm}: telem\.\d+>STATE.*\n")
    lines = re.findall(rf"^{vm}: telem\.\d+>(.*?)\r*$", text, re.MULTILINE)
    return text, harness.report.parse(f"0>{line}" for line in lines)[0]


def start(console, vm, until="net.mac="):
    return console.command(f"vm start {vm}", rf"\n{vm}\| {until}.*\n")


def stop(console, vm):
    return until_report(console, f"vm stop {vm}", vm)[1]


def run(console, vm):
    return until_report(console, f"vm start {vm}", vm)


def frames(report):
    return {name: int(value) for (side, name), value in report.lines.items()
            if side in ("NETWORK", "DROPPED")}


def exits(report):
    return sum(cost["count"] for cost in report.exits.values())


def ping(console, vm):
    text, report = run(console, vm)
    assert f"net_ping.intact={PINGS}" in text
    assert "TX_FULL" not in frames(report)
    return report


@bare
def test_frames_cross_cores_to_a_guest_with_direct_interrupts(lab):
    text = start(lab, "echo")
    assert "vm echo: direct interrupts" in lab.text and "net.mac=02:74:76:00:00:01" in text
    assert frames(ping(lab, "ping")) == {"TX_FRAMES": PINGS, "RX_FRAMES": PINGS}
    assert ("vm echo: network lan as 02:74:76:00:00:01; "
            f"TX {PINGS} frames, 0 dropped; RX {PINGS} frames, 0 dropped"
            ) in lab.command("vm list echo", "memory are free")
    assert not {"MSR_WRITE", "INTERRUPT_WINDOW"} & {
        reason for reason, cost in stop(lab, "echo").exits.items() if cost["count"] >= PINGS}


@bare
def test_a_flood_starves_nobody_and_other_networks_hear_none_of_it(lab):
    for vm in "stranger", "near_echo":
        start(lab, vm)
    start(lab, "flood", "net_flood.under_way")
    assert frames(ping(lab, "near_ping"))["RX_FRAMES"] > PINGS
    flood = frames(stop(lab, "flood"))
    assert flood["TX_FULL"] > flood["TX_FRAMES"] > 4 * QUEUE_FRAMES
    echo = frames(stop(lab, "near_echo"))
    assert echo["TX_FRAMES"] == PINGS and "TX_FULL" not in echo
    assert frames(stop(lab, "stranger")) == {"TX_FRAMES": 0, "RX_FRAMES": 0}


@bare
def test_a_stalled_guest_blocks_no_sender_and_is_left_alone(lab):
    start(lab, "stalled")
    sent = frames(run(lab, "burst")[1])["TX_FRAMES"]
    while frames(full := until_report(lab, "report stalled", "stalled")[1])["RX_FRAMES"] < BUFFERS:
        continue
    sent += frames(run(lab, "burst")[1])["TX_FRAMES"]
    report = stop(lab, "stalled")
    assert sent == 16 * QUEUE_FRAMES
    assert frames(report)["RX_FRAMES"] == BUFFERS
    assert frames(report)["RX_FULL"] == sent - BUFFERS - QUEUE_FRAMES
    # Only the report and the stop have disturbed it since its buffers ran out.
    assert exits(report) - exits(full) < 10


@bare
def test_a_paused_guest_gets_its_frames_when_it_goes_on(lab):
    start(lab, "near_echo")
    lab.command("vm pause near_echo", "vm near_echo paused")
    start(lab, "near_ping")
    while "TX 1 frames" not in lab.command("vm list near_ping", "memory are free"):
        continue
    assert f"intact={PINGS}" in until_report(lab, "vm resume near_echo", "near_ping")[0]
    stop(lab, "near_echo")


@bare
def test_vms_join_and_leave_a_flooded_network_and_leak_nothing(lab):
    def free_memory():
        return re.search(r"\d+ KiB of memory", lab.command("vm list idle", "memory are free"))[0]

    start(lab, "near_echo")
    start(lab, "flood", "net_flood.under_way")
    before = free_memory()
    for _ in range(2):
        lab.command("vm create late --from near_ping --cores 1", "vm late created")
        ping(lab, "late")
        lab.command("vm destroy late", "vm late destroyed")
    assert free_memory() == before
    stop(lab, "flood")
    stop(lab, "near_echo")


@pytest.mark.machines(harness.QEMU_AMD)
def test_a_halted_guest_pays_for_its_frames_as_host(machine):
    """Time counts instructions, so no slice ends before the receiver has halted again."""
    conf = guests.configuration(
        small("echo", "net net_echo", "4M", network="lan", cores=0),
        small("guest", f"sleep=20 net=0 net_stream={BURSTS} net_quit", "4M", network="lan",
              cores=0))
    report = harness.boot(machine, conf, *audit.LEAN).ended_with(harness.CLEAN).of("echo").final
    assert frames(report) == {"TX_FRAMES": BURSTS, "RX_FRAMES": BURSTS * (BURST_FRAMES + 1) + 1}
    # A copy takes a tick for every eight bytes.
    assert report.exits["HLT"]["tsc"] > BURSTS * BURST_FRAMES * 1500 // 8


SERVER = """ip address add 10.0.0.1/24 dev eth0
nc -l -p 7 -e dd of=/data bs=64k 2>/dev/null
echo sum=$(md5sum </data)"""
CLIENT = """ip address add 10.0.0.2/24 dev eth0
until ping -c 1 -W 1 10.0.0.1 >/dev/null; do :; done
ping -c 3 -A -s 4000 10.0.0.1
until nc 10.0.0.1 7 </busybox; do usleep 100000; done
echo sum=$(md5sum </busybox)"""
STRANGER = """ip address add 10.0.0.3/24 dev eth0
ping -c 1 -W 1 10.0.0.1
echo listening
read line"""


def check_transfer(run):
    server, client = guests.findings(run, "server"), guests.findings(run, "client")
    data = harness.fetch("busybox").read_bytes()
    assert server["sum"] == client["sum"] == f"{hashlib.md5(data).hexdigest()} -"
    assert server["errors"] == client["errors"] == "0 0"
    assert "3 packets transmitted, 3 packets received, 0% packet loss" in run.console("client")
    assert frames(run.reports("server")[-1])["RX_FRAMES"] > len(data) // 1500


@pytest.mark.long
@pytest.mark.parametrize("machine, server_cores, client_cores", [
    (harness.QEMU_AMD, "0", "1"), (harness.QEMU_AMD, "0", "0"), (harness.QEMU_AMD, "0-1", "2-3"),
    (harness.BOCHS_INTEL, "0", "0")], indirect=["machine"])
def test_linux_guests_ping_and_move_a_file_by_tcp(machine, server_cores, client_cores):
    conf = guests.configuration(
        linux(machine, "server", SERVER, network="lan", cores=server_cores, interrupts="direct"),
        linux(machine, "client", CLIENT, network="LAN", cores=client_cores))
    check_transfer(harness.boot(machine, conf, *guests.ONLY_FINAL_REPORT,
                                seconds=harness.LINUX_SECONDS).ended_with(harness.CLEAN))


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_linux_on_another_network_hears_nothing_and_reaches_nobody(machine):
    conf = guests.configuration(
        linux(machine, "server", SERVER, network="lan", cores=0),
        linux(machine, "stranger", STRANGER, network="other", cores=1),
        linux(machine, "client", CLIENT, network="lan", cores=1, autostart="no"))
    with harness.session(machine, conf, *guests.ONLY_FINAL_REPORT,
                         seconds=harness.LINUX_SECONDS) as session:
        session.expect(r"stranger\| listening")
        session.send("vm start client\r")
        session.await_all(*(rf"{vm}: telem\.0>STATE" for vm in ("server", "client")))
        session.send(f"console stranger\r\r{harness.LEAVE_CONSOLE}")
        run = session.finish().ended_with(harness.CLEAN)
    check_transfer(run)
    assert "1 packets transmitted, 0 packets received, 100% packet loss" in run.console("stranger")
    stranger = frames(run.reports("stranger")[-1])
    assert stranger["TX_FRAMES"] > 0 == stranger["RX_FRAMES"]
