# The fuzzers. Each names the sources that it links, as a unit test does.

.PHONY: fuzz fuzz-briefly

FUZZ_SECONDS ?= 600
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SANITIZERS := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
# Warnings are gcc's business, so clang's own are off.
FUZZ_CFLAGS = -std=gnu11 -g -O1 -w -D_GNU_SOURCE -Iinclude -I. -Itools -Itools/tally -Itests/unit \
	$(GLIB_CFLAGS) -fno-strict-aliasing $(FUZZ_SANITIZERS)
FUZZ_OBJECTS := $(BUILD)/fuzz/objects
fuzz_sources = tests/fuzz/fuzz_$(1).c tests/fuzz/fuzz.c core/lib/frame.c core/lib/text.c \
	$(wildcard $(filter %.c,$(call links,tests/fuzz/fuzz_$(1).c)))
fuzz_objects = $(patsubst %.c,$(FUZZ_OBJECTS)/%.o,$(call fuzz_sources,$(1)))
fuzz_libraries = $(filter -%,$(call links,tests/fuzz/fuzz_$(1).c))

$(FUZZ_OBJECTS)/core/%.o $(FUZZ_OBJECTS)/pmu/%.o: FUZZ_CFLAGS += -include tests/fuzz/seams.h
$(addprefix $(FUZZ_OBJECTS)/tools/tally/linux/,guest_state.o probe_kernel.o): \
	$(wildcard tools/tally/linux/scripts/*.bt)
$(FUZZ_OBJECTS)/%.o: %.c | $(TEST_PACKAGES)
	$(call step,CLANG)
	clang $(FUZZ_CFLAGS) $(LIST_HEADERS) -c $< -o $@

$(BUILD)/fuzz/fuzz_%: $$(call fuzz_objects,$$*)
	$(call step,LD)
	clang $(FUZZ_SANITIZERS) -no-pie $^ $(call fuzz_libraries,$*) -lcmocka -o $@

# $(call fuzz_run,CORPUS,OPTIONS) prints libFuzzer's last line, or the end of its log on a fault.
fuzz_run = mkdir -p $(1) && G_SLICE=always-malloc CMOCKA_TEST_ABORT=1 $< $(1) $(2) -timeout=60 \
	-artifact_prefix=$<- 2>$(1).log && echo "$(<F): $$(tail -1 $(1).log)" || \
	{ tail -80 $(1).log; false; }

fuzz: $(FUZZ_NAMES:%=fuzz/%)
fuzz/%: $(BUILD)/fuzz/fuzz_%
	@$(call fuzz_run,$(BUILD)/fuzz/corpus/$*,-max_total_time=$(FUZZ_SECONDS))

# From the seeds alone, for a few seconds each.
FUZZ_RUNS_formula := 20000
FUZZ_RUNS_fuse := 200
FUZZ_RUNS_bytecode := 2000
FUZZ_RUNS_kernel := 5000
FUZZ_RUNS_probe_script := 500
FUZZ_RUNS_sample_data := 2000
FUZZ_RUNS_script := 5000
FUZZ_RUNS_source := 2000
FUZZ_RUNS_user_code := 2000
FUZZ_RUNS_compare := 2000
FUZZ_RUNS_config := 20000
FUZZ_RUNS_devices := 4000
FUZZ_RUNS_events := 800
FUZZ_RUNS_gdb := 5000
FUZZ_RUNS_link := 3000
FUZZ_RUNS_loader := 5000
FUZZ_RUNS_mmio := 100000
FUZZ_RUNS_replies := 5000
FUZZ_RUNS_report := 2000
FUZZ_RUNS_requests := 2000

fuzz-briefly: $(FUZZ_NAMES:%=fuzz-briefly/%)
fuzz-briefly/%: $(BUILD)/fuzz/fuzz_%
	@rm -rf $(BUILD)/fuzz/brief/$*
	@$(call fuzz_run,$(BUILD)/fuzz/brief/$*,-seed=1 -reload=0 -runs=$(FUZZ_RUNS_$*))
