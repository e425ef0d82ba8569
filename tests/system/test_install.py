"""`make install` and `make deb`, into temporary folders."""
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import guests
import harness

SOURCE = Path(__file__).resolve().parents[2]
GUEST = guests.Counted(work=3000, cpuid=40)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", **{
    name: os.environ[name] for name in ("HOME", "TALLY_CACHE", "XDG_CACHE_HOME", "TALLY_MIRROR",
                                        "TALLY_OVMF") if name in os.environ}}


def desk():
    return Path(harness.scratch_folder().name)


def run(*command, status=0, **variables):
    done = subprocess.run([str(word) for word in command], cwd=desk(), text=True,
                          env={**ENVIRONMENT, **variables}, stdin=subprocess.DEVNULL,
                          capture_output=True, timeout=harness.LINUX_SECONDS)
    return harness.Run(done.returncode, done.stdout, done.stderr).ended_with(status)


def make(*args, **options):
    """Never rebuilds the programs that other tests are running."""
    return run("make", "-C", SOURCE, "--old-file=all", f"BUILD={harness.BUILD}", *args, **options)


@harness.shared
def installed(way):
    """The prefix of an installation."""
    root = desk() / way
    if way == "deb":
        make("deb", f"DEB={root}.deb")
        run("dpkg-deb", "--extract", f"{root}.deb", root)
        return root / "usr"
    make("install", f"DESTDIR={root}", "PREFIX=/opt/my tools")
    return (root / "opt/my tools").rename(root / "moved here")


@harness.shared
def traced(way, *args):
    """Runs the installed tally, and returns the run with every path that it or a child named."""
    log = harness.scratch_file(b"")
    result = run("strace", "--follow-forks", "--seccomp-bpf", "--trace=%file", "--decode-fds=path",
                 "--output", log, installed(way) / "bin/tally", *args)
    calls = log.read_text()
    assert "/lib/tallyvisor/tally.efi" in calls and "/lib/tallyvisor/lab/lib/" in calls
    for folder in SOURCE, harness.BUILD:
        assert re.findall(rf'.*["<]{re.escape(str(folder))}[/">].*', calls) == []
    return result, calls


def stat_true(way):
    harness.lab("setup", harness.QEMU_AMD)
    return traced(way, "stat", "--machine", harness.QEMU_AMD, "-x,",
                  "--append", guests.SHORTEST_BOOT, "--", "/bin/true")


@pytest.fixture(params=["prefix", "deb"])
def way(request):
    return request.param


def test_run_needs_no_checkout(machine, way):
    harness.lab("setup", machine)
    kernel = shutil.copy(guests.COUNTED, desk())
    result, _ = traced(way, "run", "--machine", machine, "--kernel", kernel, *GUEST.args[2:])
    GUEST.check(result.final)


@pytest.mark.machines(harness.QEMU_AMD)
def test_stat_of_a_program_needs_no_checkout(machine, way):
    assert re.search(r"^[1-9]\d*,,instructions", stat_true(way)[0].errors, re.MULTILINE)


def owners(paths):
    """dpkg knows some files by their names from before /usr was merged."""
    names = {name for path in map(os.path.realpath, paths) for name in (path, path[len("/usr"):])}
    found = subprocess.run(["dpkg-query", "--search", *names], capture_output=True, text=True)
    return set(re.findall(r"^([^ :,]+)(?::\w+)?: /", found.stdout, re.MULTILINE))


@pytest.mark.machines(harness.QEMU_AMD)
def test_the_package_depends_on_what_it_uses(machine):
    own = installed("deb") / "lib/tallyvisor"
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", own / "tally").output)
    programs = re.findall(r'execve\("(/(?:usr/)?bin/[^"]+)"', stat_true("deb")[1])
    used = owners([*programs, *(f"/usr/lib/x86_64-linux-gnu/{name}" for name in needed)])
    essential = re.findall(r"^yes (.*)", run("dpkg-query", "--show", "--showformat",
                                             "${Essential} ${Package}\n").output, re.MULTILINE)
    depends = run("dpkg-deb", "--field", desk() / "deb.deb", "Depends").output
    assert {"mtools", "libarchive13", "libpfm4"} <= used
    assert used - {*essential, *re.split(r"[\s,]+", depends)} == set()


@pytest.mark.machines(harness.QEMU_AMD)
class TestContents:
    """These boot nothing. They name a machine so as to share its process, and its installations."""

    def test_the_tree_is_whole(self, machine, way):
        prefix = installed(way)
        for path in prefix.rglob("*"):
            assert path.resolve(strict=True).is_relative_to(prefix.resolve())
            assert path.stat().st_mode & 0o026 == 0o004, path
        run("diff", "--recursive", SOURCE / "tools/lab", prefix / "lib/tallyvisor/lab")
        run("cmp", harness.BUILD / "tally.so", prefix / "lib/tallyvisor/tally.so")

    def test_perfs_tables_come_with_their_licence(self, machine, way):
        prefix = installed(way)
        listed = run(prefix / "bin/tally", "list", "--cpu", "zen5", "metric",
                     TALLY_CACHE=str(desk() / "no cache"), TALLY_MIRROR=f"file:{desk()}")
        assert "frontend_bound" in listed.output and listed.errors == ""
        for name in "NOTICE", "GPL-2.0":
            text = (prefix / "share/doc/tallyvisor/pmu-events" / name).read_text()
            assert "General Public" in text

    def test_the_c_example_builds_with_pkg_config(self, machine, way):
        run("sh", "-ec", 'eval "cc \\"\\$0\\" $(pkg-config --cflags --libs tally) -o count"',
            installed(way) / "share/doc/tallyvisor/examples/count.c",
            PKG_CONFIG_PATH=str(installed(way) / "lib/pkgconfig"))
        refused = run("./count", "./no-port", "web", status=harness.MACHINE_FAILED)
        assert "cannot open ./no-port" in refused.errors

    def test_scripts_run_from_the_installed_files(self, machine, way):
        prefix = installed(way)
        run("sh", "-ec",
            'eval "cc \\"\\$0\\" -ltally-probe $(pkg-config --cflags --libs tally) -o probe"',
            prefix / "share/doc/tallyvisor/examples/probe.c",
            PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
        for command in (["./probe", "./no-port", "web", "BEGIN {}"],
                        [prefix / "bin/tally", "probe", "-f", "tlb", "--port", "./no-port"]):
            assert "cannot open ./no-port" in run(*command, status=harness.MACHINE_FAILED).errors
        folder, = prefix.glob("lib/python3*/*-packages")
        run(sys.executable, "-Bc", "import tally; tally._native.probe_library()",
            PYTHONPATH=str(folder))

    def test_python_loads_the_installed_library(self, machine, way):
        folder, = installed(way).glob("lib/python3*/*-packages")
        script = ("import tally\ntry: tally.connect('./no-port')\n"
                  "except tally.MachineFailed: print(open('/proc/self/maps').read())")
        maps = run(sys.executable, "-Bc", script, PYTHONPATH=str(folder)).output
        assert f"{installed(way).resolve()}/lib/tallyvisor/libtally.so" in maps

    def test_every_command_and_option_has_its_page_and_completion(self, machine):
        prefix = installed("prefix")
        commands = re.findall(r"^  (\w+)", harness.tally("--help").output, re.MULTILINE)
        assert {"run", "stat", "image"} <= set(commands) <= set(complete(""))
        for command in commands:
            text = harness.tally(command, "--help").output
            options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
            assert complete(command, "--") == [*options, "--help"]
            page = run("groff", "-man", "-Tascii", "-P-cbou", "-ww",
                       prefix / f"share/man/man1/tally-{command}.1")
            assert page.errors == "" and set(text.split()) - set(page.output.split()) <= {
                "Usage:", *(line.split()[-1] for line in re.findall(r"\n\n(.*:)\n  -", text))}
        assert "tally-image(1)" in run("man", "-M", installed("deb") / "share/man", "tally").output

    def test_values_are_completed(self, machine):
        assert complete("run", "--machine", "bochs") == ["bochs-intel", "bochs-amd"]
        assert complete("run", "--machine", "=", "q") == ["qemu-amd"]
        assert complete("vm", "res") == ["restart", "resume"]
        assert complete("run", "--kernel", "") == ["-o", "default"]
        assert complete("run", "--memory", "") == []


def complete(*words):
    """What bash would offer. compopt works only while a key is being handled, so it just prints."""
    script = ('compopt() { echo "$@"; }; . "$0"; COMP_WORDS=(tally "$@"); COMP_CWORD=$#;'
              '_tally tally "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"')
    offered = run("bash", "-c", script,
                  installed("prefix") / "share/bash-completion/completions/tally", *words)
    return offered.output.removeprefix("-o default\n" if words[-1] else "").split()


def test_uninstall_removes_only_what_was_installed(tmp_path):
    other = tmp_path / "bin/other"
    other.parent.mkdir()
    other.touch()
    make("install", f"PREFIX={tmp_path}")
    make("uninstall", f"PREFIX={tmp_path}")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [other]


@pytest.mark.parametrize("name, cause", [("lib/tallyvisor/Makefile", "is a source tree"),
                                         ("python/tally/__init__.py", "another Python package")])
def test_install_deletes_nothing_of_the_users(tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).touch()
    refused = make("install", f"PREFIX={tmp_path}", f"PYTHONDIR={tmp_path}/python", status=2)
    assert cause in refused.errors and (tmp_path / name).exists()
