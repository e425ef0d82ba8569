"""`tally export`, judged by Prometheus's own programs, which are unpacked and not installed."""
import contextlib
import dataclasses
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

import ethernet
import guests
import harness
import release
import sessions
import traces
from guests import small
from wire import tally

EXITS = 100
ODD_NAME = 'a "b" \\ \n é'
SAMPLE = re.compile(r'^(tally_\w+)\{(.*)\} (\S+)$', re.MULTILINE)
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def debian_program(package, name):
    return Path(harness.lab("fetch", "package", package), "usr", "bin", name)


def check_with_promtool(text):
    done = subprocess.run([debian_program("prometheus", "promtool"), "check", "metrics"],
                          input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def unescape(value):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], value)


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = {(name, frozenset((key, unescape(it)) for key, it in LABEL.findall(labels))):
                        float(value) for name, labels, value in SAMPLE.findall(text)}
        assert len(self.samples) == len(SAMPLE.findall(text))

    def __call__(self, name, **labels):
        """The sum of the series that have those labels, or None."""
        values = [value for (own, has), value in self.samples.items()
                  if own == f"tally_{name}" and has >= set(labels.items())]
        return sum(values) if values else None

    def of(self, machine):
        return {name for name, labels in self.samples if ("machine", machine) in labels}


@dataclasses.dataclass
class Exporter:
    session: harness.Session
    path: Path
    last: Metrics = Metrics("")

    def until(self, condition):
        """On the way, no sum of the exporter's own may fall."""
        while True:
            now = Metrics(self.path.read_text() if self.path.exists() else "")
            for series, value in now.samples.items():
                if re.search("(events|exits|seconds)_total", series[0]):
                    assert value >= self.last.samples.get(series, 0), series
            self.last = now
            if condition(now):
                return now
            assert time.monotonic() < self.session.deadline, re.sub("#.*\n", "", now.text)
            assert self.session.process.poll() is None, self.session.finish().errors
            time.sleep(0.05)


@contextlib.contextmanager
def exporting(folder, *args):
    path = folder / "tally.prom"
    with harness.tally_session("export", "--prometheus", path, "--interval", "200ms",
                               *args) as session:
        yield Exporter(session, path)


@contextlib.contextmanager
def silent_port(folder):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "silent"))
        server.listen(64)
        yield f"unix:{folder / 'silent'}"


@pytest.mark.parametrize("args, cause", [
    ("--port unix:x", "--prometheus FILE"),
    ("--prometheus a.prom", "--port PORT"),
    ("--prometheus a.prom --port a=unix:x a=unix:y", "of that name already"),
    ("--prometheus a.prom --port a=", "expected a port"),
    ("--prometheus a.prom --port a=unix:x --key b=key", "no --port does"),
    ("--prometheus a.prom --port unix:x --key a --key b", "NAME=FILE"),
    ("--prometheus a.prom --port unix:x --interval 0", "the shortest"),
    ("--prometheus a.prom --port udp:127.0.0.1", "key"),
    ("--prometheus . --port unix:x", "a regular file"),
    ("--prometheus - --port unix:x", "--once"),
    ("--prometheus none/a.prom --port unix:x", "cannot write none/a.prom"),
])
def test_bad_usage_is_refused(args, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TALLY_KEY", raising=False)
    assert cause in harness.tally("export", *args.split()).ended_with(harness.BAD_INPUT).errors


def test_dead_machines_are_down_and_no_password_becomes_a_label(tmp_path):
    path, link = tmp_path / "real.prom", tmp_path / "link.prom"
    path.write_text('tally_up{machine="gone"} 1\n')
    link.symlink_to(path)
    ports = [f"unix:{tmp_path}/{number}" for number in range(20)]
    mask = os.umask(0o077)
    try:
        run = harness.tally("export", "--prometheus", link, "--once", "--port", "exec:true secret",
                            f"{ODD_NAME}=unix:{tmp_path}/none", *ports)
    finally:
        os.umask(mask)
    assert run.ended_with(harness.MACHINE_FAILED).errors.count(" is down: ") == 22
    assert Metrics(path.read_text()).samples == {
        ("tally_up", frozenset({("machine", name)})): 0 for name in ("exec-1", ODD_NAME, *ports)}
    assert path.stat().st_mode & 0o777 == 0o644 and link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, path]


@pytest.fixture(scope="module")
def running(machine):
    lan = {"network": "lan", "autostart": "no"}
    with sessions.running(machine, small("job", f"exits={EXITS}", autostart="no"),
                          small("many", "exits=5000", autostart="no"),
                          small("burst", "net net_flood=8", "4M", **lan),
                          small("stalled", "net net_stall", "4M", **lan),
                          args=("--host-memory", "512M")) as it:
        yield it


def run_to_end(running, exporter, vm):
    starts = exporter.until(lambda now: now("up", machine="m"))("vm_starts_total", vm=vm)
    running.tally("vm", "start", vm)
    return exporter.until(lambda now: now("vm_starts_total", vm=vm) == starts + 1
                          and now("vm_state", vm=vm, state="off"))


@pytest.mark.long
def test_counts_are_those_of_stat_and_add_up_over_restarts(running, tmp_path):
    stat = {it["reason"]: it for it in running.count_run(
        "job", "--json", "--per-reason", "-e", "instructions").objects}
    with silent_port(tmp_path) as silent, exporting(
            tmp_path, "--port", f"silent={silent}", f"m={running.port}") as exporter:
        for runs in 1, 2:
            now = run_to_end(running, exporter, "job")
            assert now("events_total", vm="job", side="guest",
                       event="instructions") == runs * stat[None]["value"]
            assert now("exits_total", vm="job", reason="CPUID") == runs * stat["CPUID"]["exits"]
            assert now("vcpu_seconds_total", vm="job", mode="host") > 0
        running.tally("vm", "pause", "idle")
        exporter.until(lambda now: now("vm_state", vm="idle", state="paused"))
        running.tally("vm", "resume", "idle")
        now = exporter.until(lambda now: now("up", machine="silent") == 0)
        assert now.of("silent") == {"tally_up"} and now("connections_total", machine="m") == 1
        assert now("vm_state", vm="job") == 1
        check_with_promtool(now.text)
        exporter.session.process.terminate()
        exporter.session.finish().ended_with(128 + signal.SIGTERM)
    assert set(Metrics(exporter.path.read_text()).samples.values()) == {0}
    assert "tally export" not in running.tally("list", "--owners").output


@pytest.mark.long
def test_vms_that_come_and_go(running, tmp_path):
    with exporting(tmp_path, "--port", f"m={running.port}") as exporter:
        exporter.until(lambda now: now("up"))
        running.tally("vm", "create", "new", *guests.bare(f"exits={EXITS}", memory="2M"))
        exporter.until(lambda now: now("vm_state", vm="new", state="off"))
        new, job = (run_to_end(running, exporter, vm) for vm in ("new", "job"))
        assert new("exits_total", vm="new", reason="CPUID") / new("vm_starts_total", vm="new") == \
            job("exits_total", vm="job", reason="CPUID") >= EXITS
        running.tally("vm", "destroy", "new")
        assert exporter.until(lambda now: 'vm="new"' not in now.text)("connections_total") == 1


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_a_machine_whose_figures_are_overdue_is_down_until_they_come(running, tmp_path):
    """To the exporter, a collector that is stopped is one that waits for a slow machine."""
    with exporting(tmp_path, "--port", f"slow={running.port}", f"m={running.port}") as exporter:
        before = exporter.until(lambda now: now("up") == 2)
        pid = exporter.session.process.pid
        collector = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        os.kill(collector, signal.SIGSTOP)
        try:
            now = exporter.until(lambda now: now("up", machine="slow") == 0 and now("up") == 1)
        finally:
            os.kill(collector, signal.SIGCONT)
        assert now.of("slow") == {"tally_up"}
        now = exporter.until(lambda now: now("up") == 2)
        assert now("core_seconds_total", machine="slow") > before("core_seconds_total",
                                                                  machine="slow")
        errors = exporter.session.interrupt().errors
    assert "slow is down: its figures are overdue" in errors and "slow is up" in errors


@pytest.mark.long
def test_drops_are_those_of_the_report_and_of_tools(running, tmp_path):
    with exporting(tmp_path, "--port", f"m={running.port}") as exporter:
        running.tally("vm", "start", "stalled")
        running.console.expect(r"stalled\| net.mac=")
        sent = run_to_end(running, exporter, "burst")
        running.tally("vm", "stop", "stalled")
        reported = int(running.console.expect(r"burst: telem.*TX_FULL = (\d+)\r*\n")[1])
        assert sent("vm_dropped_frames_total", vm="burst", cause="TX_FULL") == reported > 0
        assert sent("vm_dropped_frames_total", vm="job") is None
        trace = traces.watch(running, "many", "-e", "exit", "--buffer", "4K")
        lost = sessions.number(re.search(r"([\d,]+) records were lost", trace.run.errors)[1])
        now = exporter.until(lambda now: now("dropped_records_total"))
        assert now("dropped_records_total") == lost
    documented = re.findall(r"`(tally_\w+)`", (release.SOURCE / "docs/fleets.md").read_text())
    assert now.of("m") == set(documented)
    with tally.connect(running.port) as connected:
        assert connected.drops()["burst", "TX_FULL"] == reported


@pytest.mark.long
def test_it_leaves_counters_to_others(running, tmp_path):
    def holds_counters():
        return "tally export" in running.tally("list", "--owners").output

    with exporting(tmp_path, "--port", running.port, "-e", "none") as exporter:
        now = exporter.until(lambda now: now("up"))
        assert now("vcpu_seconds_total") is not None and "tally_event" not in now.text
        assert not holds_counters()
        exporter.session.interrupt()
    with exporting(tmp_path, "--port", running.port) as exporter:
        exporter.until(lambda now: now("events_total") is not None)
        assert holds_counters()
        assert {it["coverage"] for it in running.count_run("job", "--json").objects} == {1}
        exporter.session.process.kill()
        while holds_counters():
            assert time.monotonic() < exporter.session.deadline
    once = "export", "--prometheus", "-", "--once", "-e"
    assert "cylces" in running.tally(*once, "cylces", status=harness.BAD_INPUT).errors
    now = Metrics(running.tally(*once, "cycles:G,page-faults").output)
    assert now("event_available", event="page-faults") == 0
    assert now("events_total", event="page-faults") is now("events_total", side="host") is None


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_node_exporter_serves_the_file(running, tmp_path):
    running.tally("export", "--prometheus", tmp_path / "tally.prom", "--once",
                  f"{ODD_NAME}={running.port}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    program = debian_program("prometheus-node-exporter", "prometheus-node-exporter")
    with harness.started([program, "--collector.disable-defaults", "--collector.textfile",
                          f"--collector.textfile.directory={tmp_path}",
                          f"--web.listen-address={address}"], stderr=subprocess.PIPE) as server:
        harness.Stream(server.stderr.fileno(), harness.BOOT_SECONDS).expect("Listening on")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(f"http://{address}/metrics", timeout=harness.BOOT_SECONDS).read()
    assert b"\nnode_textfile_scrape_error 0\n" in page
    served = Metrics(page.decode())
    assert served.samples == Metrics((tmp_path / "tally.prom").read_text()).samples
    assert served("up", machine=ODD_NAME) == 1


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_a_machine_that_falls_silent_and_reboots_is_connected_again(machine, running, tmp_path):
    """The first release's hypervisor runs at first, and today's comes back on the same line."""
    release.build()
    conf = guests.configuration(small("idle", "steady=1 hypercall again"))
    image = tmp_path / "stick.img"
    release.NEW.tally("image", conf, "-o", image)
    with contextlib.ExitStack() as later, release.booted(release.OLD, machine, conf) as line, \
            exporting(tmp_path, "--port", f"old={line.port}", f"m={running.port}") as exporter:
        before = exporter.until(lambda now: now("events_total", machine="old"))
        assert "tally_dropped_records_total" not in before.of("old")
        line.serial, _ = map(later.enter_context, socket.socketpair())
        now = exporter.until(lambda now: now("up", machine="old") == 0)
        assert now.of("old") == {"tally_up"} and now("up", machine="m") == 1
        serial = later.enter_context(harness.lab_machine(machine, "--disk", image))
        harness.Stream(serial.fileno(), harness.BOOT_SECONDS).expect("vm idle started")
        line.serial = serial
        now = exporter.until(lambda now: now("up", machine="old"))
        assert now("events_total", machine="old") > before("events_total", machine="old")
        assert now("connections_total", machine="old") > 1
        assert now("connections_total", machine="m") == 1
        assert "old is up" in exporter.session.interrupt().errors


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_each_udp_port_has_its_key(machine, tmp_path):
    stick = ethernet.stick(tmp_path, small("idle", "idle"))
    with ethernet.Bridge() as bridge, ethernet.booted(machine, stick.disk, bridge, "virtio"):
        run = harness.tally("export", "--prometheus", "-", "--once", "--port", f"m={bridge.port}",
                            f"other={bridge.port}", "--key", "fedc" * 16,
                            "--key", f"m={stick.conf}")
    now = Metrics(run.ended_with(harness.MACHINE_FAILED).output)
    assert (now("up", machine="m"), now("up", machine="other")) == (1, 0)


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_lost_console_output_and_skipped_reports_are_those_of_the_final_report(machine, tmp_path):
    conf = guests.configuration(small("loud", "flood=20000", console="lossy"))
    port = f"unix:{tmp_path / 'line'}"
    metrics = {kind: f"vm_dropped_{kind.lower()}_total" for kind in ("CONSOLE_BYTES", "REPORTS")}
    with harness.session(machine, conf, "--listen", port, "--set", "interval=100ms",
                         faults="baud=115200") as console:
        console.expect("vm loud started")
        with exporting(tmp_path, port) as exporter:
            # The console is read meanwhile, since `tally run` would wait for its reader.
            while not all(map(exporter.until(lambda now: True), metrics.values())):
                console.read_more()
            console.command("vm stop loud", "all VMs have stopped")
            now = exporter.until(lambda now: now("vm_state", state="off"))
        final = console.interrupt().reports("loud")[-1]
    for kind, name in metrics.items():
        assert now(name) == final.number("DROPPED", kind)
