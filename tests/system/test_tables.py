"""perf's tables of events and metrics: getting them, their codes, and `tally list`. None boots."""
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from wire import SOURCE, tally


@pytest.fixture(scope="module", autouse=True)
def tables():
    return harness.fetch("event-tables") / "x86"


def listed(*args):
    return harness.tally("list", *args).ended_with(harness.CLEAN).output


def list_with(*args, status=harness.CLEAN, **variables):
    done = subprocess.run([harness.TALLY, "list", *args], capture_output=True, text=True,
                          env={**os.environ, **variables}, timeout=harness.BOOT_SECONDS)
    return harness.Run(done.returncode, done.stdout, done.stderr).ended_with(status)


@pytest.mark.parametrize("args, shown, hidden", [
    ("--cpu zen5 ex_ret_brn_misp", r"of amdzen5:\n +ex_ret_brn_misp +r00c3 +Retired", "ex_ret_ops"),
    ("--cpu amdzen4 --details no_ops_from_frontend", r"r1000001a0 .*\n +cpu/event=0x1a0,umask=0x1/",
     "backend_stalls"),
    ("--cpu GNR tma_frontend_bound --details", r"Metrics:\n +tma_frontend_bound +This.*\n +=",
     "[unavailable"),
    ("--cpu adl --unit cpu_atom topdown_fe_bound.all", r"on each E-core:\n.* r0071 ", "P-core"),
    ("--cpu haswell mem_load*", r"Events of hsw(?s:.*)\n  mem_load_uops_retired.l1_hit ",
     "cycles  "),
    ("--cpu hsw *.stlb_an?", r"tlb_flush.stlb_any +r20bd", "dtlb_thread"),
    ("--cpu zen4 mispredicted", r"\n  ex_ret_brn_misp ", "ex_ret_ops"),
    ("--cpu zen4 --no-desc ex_ret_brn_misp$", r"r00c3 *\n", "Retired"),
    ("--cpu zen2 hw sw", r"\n  cycles (?s:.*)\n  task-clock ", "LLC-loads"),
    ("--cpu hsw cache", r"\n  LLC-loads (?s:.*)\n  ICACHE ", "\n  cycles "),
    ("--cpu zen4 metricgroup", r"\n  PipelineL1.*\n    frontend_bound\n", "ex_ret_ops"),
    ("--cpu hsw --raw-dump hw", r"^instructions cycles .*\n$", "HW_"),
    ("--cpu hsw unc_cbo_cache", r"unc_cbo_cache_lookup.* \[refused: .*only the cores", "r00"),
    ("--cpu hsw pmu", r"uops_issued.any", "unc_"),
    ("--cpu skl -v mem_inst_retired.any", r"This event|Counts all retired memory", "\n\n\n"),
    ("--cpu spr ^exe[.]amx_busy", r"exe.amx_busy +r02b7 ", "refused"),
    ("--cpu bobcat retired_instr", r"Events of amd64_fam14h_bobcat", "perf's"),
])
def test_list_speaks_perfs_words(args, shown, hidden):
    output = listed(*args.split()).split("\nModifiers of any")[0]
    assert re.search(shown, output) and hidden not in output


def test_deprecated_events_and_json(tmp_path):
    listed("--cpu", "zen4", "--json", "-o", tmp_path / "list.json")
    rows = {row.get("EventName") or row["MetricName"]: row
            for row in json.loads((tmp_path / "list.json").read_text())}
    assert rows["ex_ret_ops"]["Encoding"] == "cpu/event=0xc1/"
    assert "ex_ret_ops" in rows["retiring"]["MetricExpr"] and rows["retiring"]["Available"]
    usual, every = (set(listed("--cpu", "skl", "--raw-dump", "pmu", *more).split())
                    for more in ([], ["--deprecated"]))
    assert usual < every


@pytest.mark.parametrize("cpu", ["hsw"] + [
    pytest.param(cpu, marks=pytest.mark.long)
    for cpu in ("snb", "ivb", "bdw", "skl", "skx", "icl", "icx", "spr")])
def test_perfs_codes_agree_with_libpfm4s(cpu):
    """The two are transcribed independently from Intel's, and a few names differ in meaning."""
    codes = {event.name.upper(): event.code for event in tally.events(cpu=cpu, perf=True)}
    pairs = {name: (code, codes[name.replace(".", ":")]) for name, code in codes.items()
             if "." in name and code and codes.get(name.replace(".", ":"))}
    differing = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    print(cpu, len(pairs), {name: tuple(map(hex, pair)) for name, pair in differing.items()})
    assert len(pairs) > 100 and len(differing) < len(pairs) * 0.05, differing


@pytest.mark.parametrize("cpu", ["zen2", "zen3", "zen4"])
def test_amds_events_have_libpfm4s_numbers(cpu):
    """They have other names there."""
    events = tally.events(cpu=cpu, perf=True)
    perfs, libpfms = ({event.code & 0xf000000ff for event in events
                       if event.code and not event.generic and event.name.islower() == lower}
                      for lower in (True, False))
    assert len(perfs & libpfms) > 0.8 * min(len(perfs), len(libpfms)) > 30
    assert max(perfs & libpfms) > 0xff, "some have twelve bits"


@pytest.mark.long
def test_every_cpu_has_its_events_and_metrics(tables):
    for folder in sorted(path for path in tables.iterdir() if path.is_dir()):
        rows = json.loads(listed("--cpu", folder.name, "--json", "--deprecated", "pmu", "metric"))
        own = [row for file in folder.glob("*.json") for row in json.loads(file.read_text())
               if isinstance(row, dict)]
        wanted = {(row.get("EventName") or row.get("MetricName", "")).lower() for row in own
                  if row.get("Unit") in (None, "cpu_core", "cpu_atom")} - {""}
        assert wanted <= {(row.get("EventName") or row["MetricName"]).lower() for row in rows}
        assert not [row for row in rows if "formula" in row.get("Note", "")]
        level_1 = [row for row in rows if re.search(r"(Topdown|Pipeline)L1\b",
                                                    row.get("MetricGroup", ""))]
        assert all(row["Available"] for row in level_1), (folder.name, level_1)


@pytest.fixture
def offline(tmp_path):
    return {"TALLY_CACHE": str(tmp_path / "cache"), "TALLY_MIRROR": f"file:{tmp_path}"}


def test_without_a_network_the_rest_is_listed(offline):
    assert list_with("--cpu", "zen2", "hw", **offline).errors == ""
    assert not Path(offline["TALLY_CACHE"]).exists()
    run = list_with("--cpu", "hsw", "tlb_flush", **offline)
    assert ":STLB_ANY" in run.output and "downloading perf's tables" in run.errors
    assert "could not be downloaded" in run.errors and "TALLY_EVENT_TABLES" in run.errors
    assert not list(Path(offline["TALLY_CACHE"]).glob("pmu-events*/*"))


def test_own_tables_are_read_and_their_faults_named(tmp_path):
    own = {"TALLY_EVENT_TABLES": str(tmp_path)}
    assert "has no mapfile.csv" in list_with("--cpu", "zen2", "metric", **own).errors
    (tmp_path / "mapfile.csv").write_bytes(
        b"\xef\xbb\xbfFamily-model,Version,Filename,EventType\r\n\r\n"
        b"AuthenticAMD-23-30,v1,mine,core\r\n")
    (tmp_path / "mine").mkdir()
    formulas = {"fine": "cycles / 2 if strcmp_cpuid_str(AuthenticAMD\\-23\\-30) else absent",
                "cut": "1 +", "hen": "egg", "egg": "hen", "big0": "cycles",
                **{f"big{n + 1}": f"big{n} + big{n}" for n in range(40)}}
    (tmp_path / "mine/metrics.json").write_text(json.dumps(
        [7, {"MetricName": 7}, *({"MetricName": name, "MetricExpr": formula,
                                  "BriefDescription": "\x1b[2J"}
                                 for name, formula in formulas.items())]))
    notes = {row["MetricName"]: row.get("Note") for row in json.loads(
        list_with("--cpu", "mine", "--json", "metric", **own).output)}
    assert notes["fine"] is None and "at character 4" in notes["cut"]
    assert "no such event" in notes["hen"] and "more than" in notes["big40"]
    assert "\x1b" not in list_with("--cpu", "mine", "metric", **own).output
    (tmp_path / "mine/metrics.json").write_text("[\n{")
    assert "metrics.json is damaged at line 2" in list_with("--cpu", "zen2", "metric", **own).errors


# The lab's own fetch, with a tiny package in place of apt's.
FETCH = r"""
set -euo pipefail
shopt -s inherit_errexit
. "$0/common.sh"
. "$0/tables.sh"
apt_prepare() { mkdir -p "$1/cache/archives"; echo fetching; read -r; }
newest_linux_source() { echo linux-source-9.9; }
apt_download() { cp "$CACHE/../source.deb" "$1/cache/archives"; }
fetch_tables
"""


def test_a_fetch_survives_a_kill_and_serves_two_at_once(tmp_path):
    subprocess.run(["sh", "-ec", """
        linux=linux-source-9.9 arch=linux-source-9.9/tools/perf/pmu-events/arch
        mkdir -p $arch/x86 $arch/arm64 $linux/LICENSES/preferred deb/usr/src deb/DEBIAN
        touch $arch/x86/mapfile.csv $linux/LICENSES/preferred/GPL-2.0 $linux/Makefile
        tar -cJf deb/usr/src/$linux.tar.xz $linux
        printf '%s\n' 'Package: linux' 'Version: 9.9-1' 'Architecture: all' >deb/DEBIAN/control
        chmod 755 deb/DEBIAN
        dpkg-deb --build deb source.deb"""], cwd=tmp_path, check=True, capture_output=True)
    cache = tmp_path / "cache"

    def fetch():
        return harness.started(["bash", "-c", FETCH, SOURCE / "tools/lab/lib"], text=True,
                               env={**os.environ, "CACHE": str(cache)}, stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                               start_new_session=True)

    with fetch() as killed:
        assert killed.stdout.readline() == "fetching\n"
        os.killpg(killed.pid, signal.SIGKILL)
    assert not (cache / "pmu-events").exists()
    with fetch() as first:
        assert first.stdout.readline() == "fetching\n"
        with fetch() as second:
            assert "waiting for another process" in second.stderr.readline()
            assert first.communicate("\n")[0] == second.communicate()[0] == f"{cache}/pmu-events\n"
    assert sorted(str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file()) == [
        "pmu-events.lock", "pmu-events/GPL-2.0", "pmu-events/NOTICE", "pmu-events/x86/mapfile.csv"]
