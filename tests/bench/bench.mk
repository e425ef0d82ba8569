# What an exit costs. BENCH_MACHINES narrows the table, as in: make bench BENCH_MACHINES=qemu-amd

.PHONY: bench
bench: all $(BUILD)/guests/linux/exit_cost
	@TALLY_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/system /usr/bin/python3 tests/bench/bench.py \
		$(BENCH_MACHINES)
