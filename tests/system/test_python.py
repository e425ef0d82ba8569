"""The Python package as its manual shows it: streams, VMs, configurations and programs."""
import collections
import gc
import os
import subprocess
import tempfile
import time

import pytest

import guests
import harness
import traces
from wire import tally

EXITS, ROUNDS, PAGES, PAGE = 300, 10, 500, 4096
SECONDS = harness.BOOT_SECONDS


def configuration():
    return guests.configuration("[hypervisor]\ninterval = 0\n",
                                guests.small("exits", f"exits={EXITS}", autostart="no"),
                                guests.small("split", f"split={ROUNDS}", autostart="no"),
                                guests.small("touch", f"touch={PAGES}", "16M", autostart="no"),
                                guests.small("busy", "retouch=1", "16M", autostart="no"))


@pytest.fixture(scope="module")
def target(machine):
    harness.lab("setup", machine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TALLY_LAB", harness.slow_clock(machine))
        booted = tally.boot(tally.Config(configuration()), machine=machine, deterministic=True)
    with booted:
        yield booted


def run(target, vm):
    target.start_vm(vm)
    target.wait_for_vm(vm, SECONDS)


@harness.shared
def function_of(address):
    listing = subprocess.check_output(["nm", "-n", guests.FOLDER / "bare.elf"], text=True)
    return [name for at, _, name in map(str.split, listing.splitlines())
            if int(at, 16) <= address][-1]


# It comes before the tests of `target`, which would keep a core busy meanwhile.
@pytest.mark.machines(harness.QEMU_AMD)
def test_a_guest_that_never_runs_its_program_fails_and_leaves_nothing(machine, monkeypatch):
    harness.lab("setup", machine)
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        booted = tally.boot(program=["true"], kernel=guests.FOLDER / "bare.elf", machine=machine)
        for _ in range(2):
            with pytest.raises(tally.GuestFailed, match="before the program had ended"):
                booted.run_program(SECONDS)
        assert booted.vms()["guest"].starts == 2 and os.listdir(folder)
        del booted
        gc.collect()
        assert not os.listdir(folder)


def test_samples_show_where_the_instructions_went(target):
    with target.sampler("instructions:G", period=50021, callchains=True, vm="split") as sampler:
        sampler.start()
        run(target, "split")
        sampler.stop()
        samples = sampler.read()
        assert (sampler.lost, sampler.events, sampler.read()) == (0, ["instructions:G"], [])
    assert sum(sample.period for sample in samples) == pytest.approx(ROUNDS * 1e6, rel=0.03)
    assert {(sample.vm, sample.vcpu, sample.event) for sample in samples} == {
        ("split", 0, "instructions:G")}
    assert [sample.tsc for sample in samples] == sorted(sample.tsc for sample in samples)
    stacks = collections.Counter()
    for sample in samples:
        stacks[sample.place, tuple(map(function_of, sample.addresses[:3]))] += sample.period
    assert stacks[tally.Place.GUEST_KERNEL, ("sixty", "inner", "outer")] == pytest.approx(
        0.6 * ROUNDS * 1e6, rel=0.1)


def test_a_trace_holds_each_exit(target):
    with target.tracer("exit,marker", vm="exits", regions=True) as tracer:
        tracer.start()
        run(target, "exits")
        tracer.stop()
        records = tracer.read()
        assert tracer.lost == 0
    exits = [record for record in records if record.point == "exit"]
    assert [record["rip"] for record in exits].count(traces.address_of("traced_cpuid")) == EXITS
    assert [record["port"] for record in exits if record["reason"] == "IO"] == EXITS * [0x3ff]
    assert [(record["vm"], record["step"], record["region"]) for record in records
            if record.point == "marker"] == [("exits", "begin", 7), ("exits", "end", 7)]


def test_the_hypervisor_adds_a_trace_up(target):
    with target.tracer(vm="exits") as tracer:
        tracer.aggregate("exit", by="reason,rip", histogram="ticks")
        tracer.aggregate("marker")
        tracer.start()
        run(target, "exits")
        tracer.stop()
        rows = tracer.table()
        assert tracer.read() == []
    cpuid, = (row for row in rows
              if row.keys == {"reason": "CPUID", "rip": traces.address_of("traced_cpuid")})
    assert cpuid.count == sum(cpuid.histogram.values()) == EXITS + 2
    assert 1 <= cpuid.sum / sum(ticks * count for ticks, count in cpuid.histogram.items()) < 1.07
    assert tally.TableRow("marker", {}, 2, None, {}) in rows


def test_a_working_set_counts_the_pages_that_were_touched(target):
    target.working_set("touch")
    run(target, "touch")
    touched = target.working_set("touch")
    assert touched.page_bytes == PAGE and PAGES * PAGE < touched.bytes <= (PAGES + 40) * PAGE
    assert target.working_set("touch").bytes == 0


def await_state(target, vm, state, starts):
    deadline = time.monotonic() + SECONDS
    while ((now := target.vms()[vm]).state, now.starts) != (state, starts):
        assert time.monotonic() < deadline, now
        target.sleep(0.05)


def test_a_vm_is_started_paused_and_stopped(target):
    target.start_vm("busy")
    await_state(target, "busy", "running", 1)
    target.pause_vm("busy")
    await_state(target, "busy", "paused", 1)
    assert "rip" in target.registers("busy").lower()
    target.resume_vm()
    await_state(target, "busy", "running", 1)
    target.restart_vm("busy", fresh=True)
    await_state(target, "busy", "running", 2)
    target.stop_vm()
    target.wait_for_vm(timeout=SECONDS)
    assert target.vms()["busy"].outcome == "stopped"


def test_each_event_of_the_catalog_can_be_counted(target, machine):
    events = target.events()
    assert [event.name for event in events] == [each.name for each in tally.events(machine=machine)]
    available = [event for event in events if event.available]
    assert {"instructions", "branches"} < {event.name for event in available}
    for event in available:
        with target.counter(event.name) as counter:
            code = event.code or 0  # a time has none
            assert counter.events[0].selector & code == code


def aggregate(target, point, **options):
    with target.tracer() as tracer:
        tracer.aggregate(point, **options)


@pytest.mark.parametrize("mistake, code, message", [
    (lambda target: target.sampler("cylces"), "NOT_FOUND", "did you mean cycles"),
    (lambda target: target.sampler(vm="web"), "NOT_FOUND", "the target has exits, split, touch"),
    (lambda target: target.sampler(cores=[1]), "NOT_FOUND", "there is no core 1"),
    (lambda target: target.sampler(cores=[]), "INVALID", "list of cores is empty"),
    (lambda target: target.sampler(period=9, frequency=9), "INVALID", "not both"),
    (lambda target: target.sampler(period=1 << 40), "LIMIT", "limits are"),
    (lambda target: target.tracer(buffer_bytes=1 << 63), "LIMIT", "1 GiB"),
    (lambda target: target.tracer("exits"), "NOT_FOUND", "there are exit, exception"),
    (lambda target: aggregate(target, "irq", by="port"), "NOT_FOUND", "irq has no field 'port'"),
    (lambda target: aggregate(target, "exit", by="rip,address"), "INVALID", "the second key"),
    (lambda target: aggregate(target, "exit", by="vm,vcpu,rip"), "LIMIT", "2 keys"),
    (lambda target: aggregate(target, "exit", sum="port"), "INVALID", "cannot be added up"),
    (lambda target: target.working_set("touch", 8192), "INVALID", "4 KiB or 2 MiB"),
    (lambda target: target.start_vm("web"), "NOT_FOUND", "web"),
    (lambda target: target.pause_vm("split"), "STATE", "is not running"),
    (lambda target: target.run_program(), "STATE", "without a program"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_mistake_has_a_code_and_a_message(target, mistake, code, message):
    with pytest.raises(tally.BadInput, match=message) as caught:
        mistake(target)
    assert caught.value.code == code


def test_a_configuration_is_read_and_checked(tmp_path):
    (tmp_path / "k").write_bytes((guests.FOLDER / "bare.elf").read_bytes())
    (tmp_path / "a.conf").write_text("[vm web]\nkernel = k\nmemory = 8M\ncores = 1,3\n")
    config = tally.Config(tmp_path / "a.conf", settings={"interval": "2s"})
    assert config.vms == {
        "web": tally.ConfiguredVM("web", tmp_path / "k", None, None, "", 8 << 20, [1, 3], True)}
    assert config.text == harness.tally("check", tmp_path / "a.conf", "--set", "interval=2s").output

    folder = config.write_image(esp=tmp_path)
    assert sorted(os.listdir(folder)) == ["kernel-web.img", "tally.conf", "tally.efi"]
    with pytest.raises(tally.BadInput, match="exists") as caught:
        config.write_image(esp=tmp_path)
    assert caught.value.code == "FILE"

    (tmp_path / "k").unlink()
    with pytest.raises(tally.BadInput, match="a.conf:2: cannot read") as caught:
        tally.Config(tmp_path / "a.conf")
    assert caught.value.code == "CONFIG"


@pytest.mark.parametrize("options, message", [
    ({"program": ["no-such-program"]}, "it is not in PATH"),
    ({"program": "sleep 1"}, r"program is a list, such as \['sleep 1'\]"),
    ({"program": []}, "has no name"),
    ({"program": ["true"], "program_files": ["/none/such"]}, "cannot read /none/such"),
    ({"program": ["true"], "initrd": "i"}, "not both"),
    ({"kernel": "k", "program_files": ["cat"]}, "but no program"),
])
def test_a_program_that_cannot_run_is_refused_before_booting(options, message):
    with pytest.raises(tally.BadInput, match=message):
        tally.boot(**options)


def test_a_port_that_is_not_there_is_an_error_of_the_link(tmp_path):
    with pytest.raises(tally.MachineFailed) as caught:
        tally.connect(f"unix:{tmp_path}/none")
    assert caught.value.code == "LINK"


@pytest.mark.machines(harness.QEMU_AMD)
@pytest.mark.long
def test_a_program_is_run_and_counted(machine):
    harness.lab("setup", machine)
    rounds = 5_000_000
    with tally.boot(program=[guests.FOLDER / "linux" / "countdown", str(rounds), "7"],
                    machine=machine) as booted:
        counter = booted.counter("instructions:uG,instructions:kG")
        counter.start()
        with pytest.raises(tally.TimedOut):
            booted.run_program(timeout=0.01)
        result = booted.run_program(harness.LINUX_SECONDS)
        counts = counter.read().guest
    assert result == tally.ProgramResult(7, b"counted down from %d\n" % rounds,
                                         b"nothing went wrong\n", 0, result.seconds, 0)
    assert result.seconds > 0
    assert counts["instructions:uG"].value == pytest.approx(2 * rounds, rel=0.01)
    # The kernel's boot takes hundreds of millions.
    assert 0 < counts["instructions:kG"].value < 2 * rounds
