# Tests and their guests.

.PHONY: test test-long quick soak unit guests event-tables

TEST_PACKAGES := $(BUILD)/tests/packages.installed
$(TEST_PACKAGES): | $(PACKAGES)
guests lint: | $(TEST_PACKAGES)

# A unit test names the sources that it links in its first comment: /* Links: a.c b.c -lfoo */
UNIT_TESTS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_CFLAGS := $(COMMON_CFLAGS) -D_GNU_SOURCE -O1 -fsanitize=address,undefined \
	-fno-sanitize-recover=all -fno-strict-aliasing
links = $(shell awk 'NR == 1 && !/Links:/ {exit} {print} /\*\// {exit}' $(1) | \
	sed 's/Links://; s|/\*||; s|\*/||; s/^ \*//')
# Written out in a pattern rule, this % would be replaced by the stem.
linked_sources = $(filter %.c,$(call links,$(1)))

$(BUILD)/unit/%: tests/unit/%.c $$(call linked_sources,tests/unit/$$*.c) $(HEADERS) \
		$(wildcard tests/unit/*.h) | $(TEST_PACKAGES)
	$(call step,CC)
	$(CC) $(UNIT_CFLAGS) $(GLIB_CFLAGS) $< $(call links,$<) -lcmocka -o $@

# perf's tables of events, which some unit tests read from the lab's cache.
event-tables: | $(PACKAGES)
	@tools/lab/lab fetch event-tables >/dev/null
$(addprefix run-unit/test_,event_lab event_names event_perf metrics): | event-tables

unit: $(UNIT_TESTS:$(BUILD)/%=run-%)
run-unit/%: $(BUILD)/unit/%
	$<

LINUX_GUESTS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/guests/linux/*.c))

$(BUILD)/guests/linux/%: tests/guests/linux/%.c $(wildcard tests/guests/linux/*.h) | $(PACKAGES)
	$(call step,CC)
	$(CC) $(COMMON_CFLAGS) -D_GNU_SOURCE -O2 -static $< -o $@

guests: $(LINUX_GUESTS)

include tests/guests/guests.mk
include tests/bench/bench.mk
include tests/fuzz/fuzz.mk
include tests/release.mk

# One more than the cores, since some tests mostly wait.
WORKERS := $(shell expr $$(nproc) + 1)
PYTEST := TALLY_BUILD=$(abspath $(BUILD)) /usr/bin/python3 -m pytest -n $(WORKERS) tests/system

test:
	$(MAKE) $(IN_PARALLEL) all event-tables unit guests fuzz-briefly release
	$(BUILD)/lab/lab setup qemu-amd
	$(PYTEST) -m 'not long'

test-long:
	$(MAKE) $(IN_PARALLEL) all event-tables guests
	$(BUILD)/lab/lab setup qemu-amd
	$(PYTEST) -m long

quick:
	$(MAKE) $(IN_PARALLEL) all unit guests
	$(PYTEST) -m quick

SOAK_MACHINE ?= qemu-amd

soak: all guests
	TALLY_BUILD=$(abspath $(BUILD)) /usr/bin/python3 -m pytest -s tests/system/soak.py \
		--machine $(SOAK_MACHINE)
