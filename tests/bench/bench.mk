# make bench prints every table of docs/performance.md, and make bench-PART one part's.
# BENCH_MACHINES narrows them, and BENCH_REUSE=1 runs only Tallyvisor afresh:
#   make bench-linux BENCH_MACHINES=qemu-amd BENCH_REUSE=1

BENCH := TALLY_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/system /usr/bin/python3 \
	tests/bench/bench.py $(BENCH_MACHINES:%=--machine %) $(if $(BENCH_REUSE),--reuse)

.PHONY: bench
bench: all guests
	@$(BENCH)

bench-%: all guests
	@$(BENCH) $*
