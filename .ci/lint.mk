# make lint. One file alone: make lint-tidy/core/lib/text.c

LINTERS := lint-format lint-shell lint-python lint-headers lint-tidy
.PHONY: lint $(LINTERS)

lint: | $(PACKAGES)
	@tools/install-packages .ci/packages.txt
	@$(MAKE) --no-print-directory --keep-going --output-sync -j2 $(LINTERS)

HV_FOLDERS := boot arch core pmu telemetry drivers
LINT_FILES := $(shell find $(wildcard $(HV_FOLDERS)) include tools tests .ci -type f ! -name '*.pyc')
# $(call with_first_line,PATTERN): scripts have no suffix to go by.
with_first_line = $(shell awk 'FNR == 1 && /^.!.*$(1)/ {print FILENAME} {nextfile}' $(LINT_FILES))
SHELL_FILES = $(sort $(filter %.sh,$(LINT_FILES)) $(call with_first_line,sh$$))
PYTHON_FILES = $(sort $(filter %.py,$(LINT_FILES)) $(call with_first_line,python))
TYPED_FILES = $(filter-out tests/%,$(PYTHON_FILES))

lint-format:
	@clang-format --dry-run -Werror $(filter %.c %.h %.cc,$(LINT_FILES))

lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)

lint-python:
	@flake8 $(PYTHON_FILES)
	@$(if $(TYPED_FILES),mypy --strict --no-error-summary --cache-dir $(BUILD)/mypy $(TYPED_FILES))

lint-headers: $(addprefix lint-header/,$(filter-out tools/lab/bochs/%,$(filter %.h,$(LINT_FILES))))
lint-tidy: $(addprefix lint-tidy/,$(filter %.c,$(LINT_FILES)))

# Each folder is read as its compiler reads it, less the options that only gcc knows.
FREESTANDING_FLAGS = $(COMMON_CFLAGS) -ffreestanding -mgeneral-regs-only
lint_flags = $(strip \
	$(if $(filter boot/% include/boot/%,$(1)),$(FREESTANDING_FLAGS) $(EFI_CFLAGS), \
	$(if $(filter $(HV_FOLDERS:%=%/%) include/% tests/guests/bare/%,$(1)),$(FREESTANDING_FLAGS), \
	$(if $(filter tools/lab/qemu/%,$(1)),-std=c11 $(QEMU_PLUGIN_FLAGS), \
	$(if $(filter tools/lab/%,$(1)),-std=c11, \
	$(filter-out -D_FORTIFY_SOURCE=%,$(TOOL_CFLAGS)))))))

# The plugin's interface comes with the lab's QEMU.
LAB_CACHE = $(or $(TALLY_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tallyvisor)
QEMU_PLUGIN_FLAGS = -isystem $(LAB_CACHE)/qemu/backport/usr/include \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags glib-2.0))
QEMU_PLUGIN_FILES := $(filter tools/lab/qemu/%,$(LINT_FILES))
$(QEMU_PLUGIN_FILES:%=lint-header/%) $(QEMU_PLUGIN_FILES:%=lint-tidy/%): | lint-qemu-header

.PHONY: lint-qemu-header
lint-qemu-header:
	@tools/lab/lab setup qemu-amd

lint-header/%.h: %.h
	@$(CC) $(call lint_flags,$<) -fsyntax-only -include $< -x c /dev/null

lint-tidy/%.c: %.c
	@clang-tidy --quiet $< -- $(call lint_flags,$<) -fno-caret-diagnostics
