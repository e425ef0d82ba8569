"""`tally probe` as its manual shows it, on small kernels, with its libraries."""
import json
import re
import subprocess

import pytest

import guests
import harness
import sessions
from wire import tally

CALLS32 = guests.FOLDER / "calls32.elf"
CALLS, OWN_INSTRUCTIONS = 100, 5
EXITS, ROUNDS, PAGES = 300, 10, 20


def address_of(name):
    listing = subprocess.check_output(["nm", CALLS32], text=True)
    return int(re.search(rf"^(\w+) . {name}$", listing, re.MULTILINE)[1], 16)


def boot_and_probe(machine, *args):
    harness.lab("setup", machine)
    return harness.tally("probe", "--machine", machine, *args)


def objects_of(run):
    return [json.loads(line) for line in run.output.splitlines()]


def maps_of(run):
    return {name: value for it in objects_of(run) if it["type"] in ("map", "hist", "stats")
            for name, value in it["data"].items()}


def test_a_32_bit_kernel_is_probed_from_its_first_instruction(machine):
    run = boot_and_probe(machine, "--kernel", CALLS32, "-e", r"""
        BEGIN { printf("in %s\n", vm); }
        kprobe:st?rt { @first = instructions; }
        kprobe:spin { @at[tid] = instructions; @by[str(arg2), (int32)arg1, kstack] = sum(arg0); }
        kretprobe:spin /@at[tid]/ {
            @cost = stats(instructions - @at[tid]);
            @results = lhist((int32)retval, 0, 100, 50);
            delete(@at[tid]);
            if (*kaddr("calls_so_far") == 3) { printf("%-6s|%4d\n", func, retval); }
        }
        END { clear(@first); }""").ended_with(harness.CLEAN)
    total = sum(range(CALLS + 1))
    cost = total + OWN_INSTRUCTIONS * CALLS
    assert run.errors == "Attaching 5 probes...\n"
    assert run.output == f"""in guest
spin  |  91

@by[a name, -7, {""}
    spin+0
    repeat+21
    start+12
]: {total}

@cost: count {CALLS}, average {cost // CALLS}, total {cost}

@results:
(..., 0)               6 |{"@" * 6:52}|
[0, 50)               50 |{"@" * 52}|
[50, 100)             44 |{"@" * 45:52}|

"""


def test_an_error_of_syntax_is_shown_before_anything_boots(tmp_path):
    path = tmp_path / "a.bt"
    path.write_bytes(b"\xef\xbb\xbfBEGIN {\r\n\t@a = 1 +;\r\n}\r\n")
    run = harness.tally("probe", path, "--kernel", CALLS32).ended_with(harness.BAD_INPUT)
    assert run.errors == (f"tally: {path}:2:10: expected a value, but found ';'\n"
                          "   @a = 1 +;\n           ^\n")


@pytest.mark.parametrize("args, message", [
    ([], "expected a script after -e or -f"),
    (["-e", "BEGIN {}", "-l"], "only one of -e, -f and -l"),
    (["-f", "nothing"], "cannot read the script nothing: No such file"),
    (["-f", CALLS32], "it is not text"),
    (["-e", "BEGIN {}", "--map-entries", "0"], "expected a number from 1 to"),
    (["-l", "kprobe:none*"], "no point matches 'kprobe:none*'"),
])
def test_bad_usage_is_refused(args, message):
    run = harness.tally("probe", "--kernel", CALLS32, *args)
    assert message in run.ended_with(harness.BAD_INPUT).errors


def test_points_are_listed_without_a_boot():
    def listed(*args):
        return harness.tally("probe", "--kernel", CALLS32, "-l", *args).output.splitlines()

    assert {"BEGIN", "hardware:instructions:", "profile:hz:", "interval:s:",
            "tracepoint:tally:guest-tlb"} < set(listed())
    assert listed("kprobe:*t") == ["kprobe:repeat", "kprobe:start"]
    assert listed("kretprobe:s?in") == ["kretprobe:spin"]
    assert "kprobe:spread_0" in harness.tally("probe", "-l", "spread_*", "--kernel",
                                              guests.FOLDER / "probed.elf").output.split()
    assert listed("irq", "--verbose") == ["tracepoint:tally:irq", "    args.rip",
                                          "    args.vector", "    args.vcpu"]


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_a_configurations_vms_are_added_up(machine, tmp_path):
    stripped = tmp_path / "stripped"
    subprocess.run(["strip", CALLS32, "-o", stripped], check=True)
    conf = guests.configuration(*(guests.section(name, ("--kernel", kernel), memory="4M", cores=0)
                                  for name, kernel in (("a", CALLS32), ("b", stripped))))
    script = "kprobe:$1 /arg0 <= $2/ { @[vm] = count(); @all = count(); }"
    run = boot_and_probe(machine, conf, "-e", script, "spin", 30, "--symbols", CALLS32, "--json")
    assert maps_of(run.ended_with(harness.CLEAN)) == {"@": {"a": 30, "b": 30}, "@all": 60}


@pytest.mark.long
class TestOnARunningMachine:
    @pytest.fixture(scope="class")
    def running(self, machine):
        with sessions.running(
                machine,
                guests.section("calls", ("--kernel", CALLS32), memory="4M", autostart="no"),
                guests.small("exits", f"exits={EXITS}", autostart="no"),
                guests.small("split", f"split={ROUNDS}", autostart="no"),
                guests.small("flushes", f"flushes={PAGES}", "16M", autostart="no"),
                args=("--deterministic",)) as running:
            yield running

    def test_the_ready_script_for_latency(self, running):
        maps = maps_of(running.watch("calls", "probe", "-f", "latency", "spin", "--json"))
        assert set(maps) == {"@ns", "@instructions", "@instructions_per_call"}
        assert maps["@instructions_per_call"]["total"] == sum(
            count + OWN_INSTRUCTIONS for count in range(1, CALLS + 1))
        assert maps["@instructions"][0] == {"min": 4, "max": 7, "count": 2}
        assert sum(row["count"] for row in maps["@ns"]) == CALLS

    def test_the_ready_script_for_flushes(self, running):
        maps = maps_of(running.watch("flushes", "probe", "-f", "tlb", "--json"))
        assert maps["@guest_flushes"]["invlpg"] == PAGES + 2
        for name in "@wait_ns", "@flush_ns":
            assert sum(row["count"] for row in maps[name]["async"]) == 1

    def test_addresses_offsets_and_registers(self, running):
        run = running.watch("calls", "probe", "--json", "-e", f"""
            kprobe:{address_of("spin"):#x}, kprobe:spin+4 {{ @[probe, func] = max(reg("bx")); }}
            kretprobe:{address_of("repeat"):#x} {{ @to = ksym(reg("ip")); @cpu = cpu + 1; }}""")
        assert maps_of(run) == {"@": {f"kprobe:{address_of('spin'):#x},spin": CALLS,
                                      "kprobe:spin+4,spin": CALLS}, "@to": "start", "@cpu": 1}

    def test_trace_points_have_their_fields(self, running):
        maps = maps_of(running.watch("exits", "probe", "--json", "-e", """
            tracepoint:tally:exit /args.reason == "IO"/ { @[args.port] = count(); }
            tracepoint:marker { @marks[args.step, args.region] = count(); }"""))
        assert maps["@"]["0x3ff"] == EXITS and maps["@marks"] == {"begin,7": 1, "end,7": 1}

    def test_a_counters_overflows_show_where_the_instructions_went(self, running):
        maps = maps_of(running.watch("split", "probe", "--json", "-e", """
            hardware:instructions:50021 { @[func] = count(); @stacks[kstack(3)] = count(); }"""))
        assert maps["@"]["sixty"] * 50021 == pytest.approx(0.6 * ROUNDS * 1e6, rel=0.1)
        assert re.fullmatch(r"\s+sixty\+\d+\s+inner\+\d+\s+outer\+\d+\n",
                            max(maps["@stacks"], key=maps["@stacks"].get))

    def test_losses_are_shown(self, running):
        def drops():
            with tally.connect(running.port) as connected:
                return [connected.drops()[None, kind] for kind in ("PROBE_UPDATES", "PROBE_LINES")]

        before = drops()
        run = running.watch("calls", "probe", "--json", "--map-entries", 10, "--buffer", "4K", "-e",
                            """kprobe:spin { @[arg0] = *(uint8 *)0xf0000000; }
                               kretprobe:repeat { $i = 0; while ($i < 900) {
                                   print(~$i); $i++; } }""")
        objects = objects_of(run)
        counts = objects[-1]["data"]
        assert (counts["full_maps"], counts["faulted_reads"]) == (CALLS - 10, CALLS)
        assert 0 < counts["dropped_lines"] == 900 - [it["type"] for it in objects].count("value")
        assert len(maps_of(run)["@"]) == 10
        assert drops() == [before[0] + counts["full_maps"], before[1] + counts["dropped_lines"]]
        assert re.findall(r"warning: (\w+).*: (\d+)\.", run.errors) == [
            ("Updates", str(CALLS - 10)), ("Reads", str(CALLS)),
            ("Lines", str(counts["dropped_lines"]))]

    def test_ctrl_c_runs_end_and_prints_the_maps(self, running):
        script = 'interval:ms:1 /!@seen/ { @seen = 1; print("on"); } END { print("end"); }'
        with harness.tally_session("probe", "--port", running.port, "--vm", "idle", "-e",
                                   script) as tool:
            tool.expect("on\n")
            run = tool.interrupt()
        assert (run.status, run.output) == (130, "on\nend\n\n@seen: 1\n\n")

    def test_an_error_that_needs_the_kernel_names_its_place(self, running):
        run = running.tally("probe", "--vm", "calls", "-e", "kprobe:spin {\n  @[comm] = count() }",
                            status=harness.BAD_INPUT)
        assert "stdin:2:5: comm needs Linux with BTF" in run.errors

    def test_the_c_example(self, running):
        done = subprocess.run([harness.BUILD / "examples" / "probe", running.port, "idle",
                               "interval:ms:1 { @n++; if (@n == 3) { exit(9); } }"], text=True,
                              capture_output=True, timeout=harness.BOOT_SECONDS)
        assert (done.returncode, done.stdout) == (9, "@n: 3\n\n"), done.stderr


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_python_runs_a_script(machine):
    harness.lab("setup", machine)
    with tally.boot(kernel=CALLS32, machine=machine) as target:
        with pytest.raises(tally.BadInput, match="^script:1:1: the kernel has no function none"):
            target.probe("kprobe:none { }")
        with target.probe(r"""kprobe:spin /arg0 % $1 == 0/ { printf("%d\n", arg0); @n = count();
                              @gone = 1; print(@gone); clear(@gone); }""", 40) as probe:
            probe.start()
            target.start_vms()
            target.wait_for_vm(timeout=harness.BOOT_SECONDS)
            probe.stop()
            assert (probe.output, probe.maps, probe.exit_status) == ("80\n40\n", {"@n": 2}, None)
            assert (probe.counts["runs"], probe.warnings) == (CALLS, [])
