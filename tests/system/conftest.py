"""The `machine` fixture, and which tests run where."""
import re

import pytest

pytest.register_assert_rewrite("audit", "harness", "manual", "report", "guests", "sessions")

import harness  # noqa: E402

MACHINES = (*harness.EVERY_MACHINE, *harness.KVM_MACHINES)

# These begin first, longest first, so that no worker is left alone with one at the end.
SLOW_FILES = [f"test_{name}" for name in (
    "linux debian record wire network guest_perf containment flood install trace lab hardware "
    "sessions stat correction lent_counters cores counters page release vm_life program_files"
).split()]

# These have a browser or an installation, which all machines' tests can share.
UNDIVIDED_FILES = ("test_install", "test_page")


def pytest_addoption(parser):
    parser.addoption("--machine", action="append", choices=MACHINES,
                     help="run only the tests of this lab machine (may be repeated)")


def pytest_generate_tests(metafunc):
    chosen = any("machine" in re.findall(r"\w+", str(mark.args[0]))
                 for mark in metafunc.definition.iter_markers("parametrize"))
    if "machine" in metafunc.fixturenames and not chosen:
        marker = metafunc.definition.get_closest_marker("machines")
        metafunc.parametrize("machine", marker.args if marker else harness.USUAL_MACHINES,
                             indirect=True)


@pytest.fixture(scope="module")
def machine(request):
    """Its scope lets a file's tests take turns with one running machine."""
    return request.param


def machine_of(item):
    return item.callspec.params.get("machine") if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keeps a file's tests for one machine in one process, where they can share boots."""
    everywhere = [harness.QEMU_AMD] if config.option.markexpr == "quick" else MACHINES
    wanted = [None, *(config.getoption("machine", None) or everywhere)]
    config.hook.pytest_deselected(items=[item for item in items if machine_of(item) not in wanted])
    places = {name: place for place, name in enumerate(SLOW_FILES)}
    items[:] = sorted((item for item in items if machine_of(item) in wanted),
                      key=lambda item: places.get(item.path.stem, len(places)))
    for item in filter(machine_of, items):
        part = "all" if item.path.stem in UNDIVIDED_FILES else machine_of(item)
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{part}"))
