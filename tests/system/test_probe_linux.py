"""Users' scripts and the ready ones, on a Linux that is running already."""
import itertools
import json
import re

import pytest

import guests
import harness
import sessions

pytestmark = [pytest.mark.long, pytest.mark.machines(harness.QEMU_AMD)]

SHELL = r"""
mkdir -p /dev; mount -t devtmpfs dev /dev
echo shell ready
while read -r line; do eval "$line"; done
"""
MANUALS_EXAMPLE = """
kprobe:__x64_sys_getppid { @calls[comm] = count(); }
kprobe:vfs_read { @at[tid] = instructions; }
kretprobe:vfs_read /@at[tid]/ { @cost = hist(instructions - @at[tid]); delete(@at[tid]); }
"""
COPY = "dd if=/dev/zero of=/dev/null bs={} count={} 2>/dev/null"
NUMBERS = itertools.count()


@pytest.fixture(scope="module", params=["kernel-cloud", "kernel-6.12"])
def linux(machine, request):
    busy = (guests.FOLDER / "linux" / "busy").read_bytes()
    append = f"console=ttyS0 quiet {guests.SHORTEST_BOOT} {guests.by_words(machine)}"
    args = guests.linux(guests.shell_initramfs(SHELL, {"busy": busy}), append, request.param)
    with sessions.running(machine,
                          guests.section("linux", args, memory="160M", cores=1)) as running:
        running.console.expect("shell ready")
        running.console.send("console linux\r")
        yield running


def probe(running, command, *args):
    """Has the guest run the command meanwhile, and then presses Ctrl-C."""
    number = next(NUMBERS)
    with harness.tally_session("probe", "--port", running.port, "--vm", "linux", *args,
                               seconds=harness.LINUX_SECONDS) as tool:
        tool.await_error("Attaching")
        running.console.command(f"{command}; echo done-$(({number}))", f"done-{number}")
        # After a fork the shell still faults on its way back to `read`, where Ctrl-C would find it.
        running.console.command(f"echo calm-$(({number}))", f"calm-{number}")
        run = tool.interrupt().ended_with(130)
    assert "warning" not in run.errors
    return run.output


def maps_of(output):
    return {name: value for it in map(json.loads, output.splitlines())
            if it["type"] in ("map", "hist", "stats") for name, value in it["data"].items()}


def test_the_manuals_example(linux):
    output = probe(linux, "for i in $(seq 12); do sh -c :; done; " + COPY.format(1, 300),
                   "-e", MANUALS_EXAMPLE)
    assert "@calls[sh]: 12\n" in output
    assert sum(map(int, re.findall(r"^\[.*\) +(\d+) \|", output, re.MULTILINE))) >= 300


def test_the_ready_script_for_system_calls(linux):
    maps = maps_of(probe(linux, f"{COPY.format(1, 100)}; {COPY.format(1, 600)}", "-f", "syscalls",
                         "--json"))
    fewer, more = (count for key, count in maps["@syscalls"].items() if key.startswith("dd,"))
    assert more - fewer == 2 * 500


def test_the_ready_script_for_page_faults(linux):
    maps = maps_of(probe(linux, COPY.format("1M", 1), "-f", "faults", "--json"))
    assert 256 <= maps["@faults"]["dd,write"] < 300
    assert sum(row["count"] for row in maps["@instructions"]) == sum(maps["@faults"].values())


def test_the_ready_script_for_flushes(linux):
    maps = maps_of(probe(linux, "for i in 1 2 3; do (:); done", "-f", "shootdowns", "--json"))
    # Each fork takes the right to write from its parent's pages.
    assert maps["@instructions"]["init"]["count"] >= 3 < maps["@instructions"]["init"]["average"]
    assert sum(row["count"] for row in maps["@ns"]) == sum(
        it["count"] for it in maps["@instructions"].values())


def test_strings_fields_and_results(linux):
    output = probe(linux, "cat /proc/uptime /nothing", "-e", r"""
        #include <linux/path.h>
        kprobe:do_sys_openat2 /comm == "cat"/ { @name[tid] = str(args.filename); }
        kprobe:vfs_open /comm == "cat"/ {
            printf("%s by %s, uid %d\n", str(((struct path *)arg0)->dentry->d_name.name),
                   curtask->real_parent->comm, uid);
        }
        kretprobe:do_sys_openat2 /@name[tid]/ {
            printf("%s: %d\n", @name[tid], retval);
            delete(@name[tid]);
        }""")
    assert output == "uptime by init, uid 0\n/proc/uptime: 3\n/nothing: -2\n\n"


def test_stacks_have_the_kernels_and_the_programs_names(linux):
    maps = maps_of(probe(linux, "/busy", "--json", "--symfs", guests.FOLDER / "linux", "-e", """
        kprobe:do_exit { @[kstack, ustack(1)] = count(); }
        profile:hz:99 /pid/ { @timed[comm] = count(); }"""))
    stacks, = maps["@"]
    names = re.findall(r"(\w+)\+\d+", stacks)
    assert names[:2] == ["do_exit", "do_group_exit"] and "0x" not in stacks
    assert names[-3:-1] == ["do_syscall_64", "entry_SYSCALL_64_after_hwframe"]
    assert names[-1].lower() == "_exit" and maps["@timed"]["busy"] > 0


def test_a_programs_guest_is_probed_from_its_start_and_through_modules(machine):
    script = """
        kprobe:x86_64_start_kernel { @starts = count(); }
        kprobe:d_splice_alias /comm == "dynamic-busy"/ { @kernel[kstack] = count(); }
        hardware:instructions:1000003 /comm == "dynamic-busy"/ { @user[ustack(2)] = count(); }"""
    harness.lab("setup", machine)
    run = harness.tally("probe", "--machine", machine, "--append", guests.SHORTEST_BOOT, "--json",
                        "-e", script, "--", guests.FOLDER / "dynamic-busy",
                        seconds=harness.LINUX_SECONDS)
    maps = maps_of(run.ended_with(harness.CLEAN).output)
    assert maps["@starts"] == 1
    assert any(re.search(r"ovl_lookup\+\d+\n(?s:.*)entry_SYSCALL_64", stack)
               for stack in maps["@kernel"]), maps
    assert any(re.fullmatch(r"\s+own_work\+\d+\s+main\+\d+\n", stack) for stack in maps["@user"])
