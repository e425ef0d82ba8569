# make lint. One file alone: make lint-tidy/core/lib/text.c

LINTERS := lint-format lint-shell lint-python lint-layers lint-headers lint-lab lint-tidy
.PHONY: lint $(LINTERS)

lint: | $(PACKAGES)
	@tools/install-packages .ci/packages.txt
	@$(MAKE) $(IN_PARALLEL) --keep-going $(LINTERS)

LINT_FILES := $(shell find $(HV_FOLDERS) include tools tests .ci -type f ! -name '*.pyc')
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

lint-layers:
	@.ci/check-layers .ci/layers $(HV_FOLDERS) include tools

# Bochs includes instrument.h in the midst of its own header, so that one cannot stand alone.
LONE_HEADERS := $(filter-out tools/lab/bochs/instrument.h,$(filter %.h,$(LINT_FILES)))
lint-headers: $(LONE_HEADERS:%=lint-header/%)
lint-tidy: $(addprefix lint-tidy/,$(filter %.c %.cc,$(LINT_FILES)))

lint-tidy/%: $(BUILD)/tidy/%.passed
	@:

# A file that has passed is read again only when it, a header that it includes or the rules change.
# Warnings are gcc's business, so clang's own are off.
$(BUILD)/tidy/%.passed: % .clang-tidy .ci/lint.mk
	@mkdir -p $(@D)
	@touch $@.began
	@$(CC) $(LINT_FLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(LINT_FLAGS) -w -fno-caret-diagnostics
	@mv $@.began $@

lint-header/%: %
	@$(CC) -x c $(LINT_FLAGS) -fsyntax-only -include $< /dev/null

# Each folder is read as its compiler reads it. The longest pattern that matches wins.
in = $(patsubst %,$(BUILD)/tidy/%.passed,$(1)) $(addprefix lint-header/,$(1))
FREESTANDING_FLAGS = $(COMMON_CFLAGS) -ffreestanding -mgeneral-regs-only
$(call in,%): LINT_FLAGS = $(FREESTANDING_FLAGS)
$(call in,boot/%): LINT_FLAGS = $(FREESTANDING_FLAGS) $(EFI_CFLAGS)
$(call in,tools/% tests/%): LINT_FLAGS = $(filter-out -D_FORTIFY_SOURCE=%,$(TOOL_CFLAGS))
$(call in,tests/fuzz/%): LINT_FLAGS = $(TOOL_CFLAGS:-D_FORTIFY_SOURCE=%=) -Itests/unit
$(call in,tests/unit/test_boot_time.c): LINT_FLAGS = $(COMMON_CFLAGS) -D_GNU_SOURCE $(EFI_CFLAGS)
$(call in,tests/guests/bare/% tests/guests/probed/%): LINT_FLAGS = $(FREESTANDING_FLAGS)
$(call in,tests/guests/firmware/%): LINT_FLAGS = $(FREESTANDING_FLAGS) $(EFI_CFLAGS)
$(call in,tools/lab/%): LINT_FLAGS = -std=c11
$(call in,tools/lab/qemu/%): LINT_FLAGS = -std=c11 $(QEMU_FLAGS)
$(call in,tools/lab/bochs/%): LINT_FLAGS = -x c++ -std=gnu++17 $(BOCHS_FLAGS)
$(call in,tools/lab/bochs/%.c): LINT_FLAGS = $(FREESTANDING_FLAGS) $(EFI_CFLAGS)

# The emulators' headers lie in the lab's cache.
LAB_CACHE = $(or $(TALLY_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tallyvisor)
QEMU_FLAGS = -isystem $(LAB_CACHE)/qemu/backport/usr/include $(GLIB_CFLAGS)
BOCHS_TREE = $(shell ls -td $(LAB_CACHE)/bochs/tree-*/ | grep -v -m 1 partial)
BOCHS_FLAGS = -DBX_INSTR_STORE_OPCODE_BYTES -isystem $(BOCHS_TREE) \
	-isystem $(BOCHS_TREE)instrument/lab

$(call in,$(filter tools/lab/qemu/%,$(LINT_FILES))): | lint-setup-qemu-amd
$(call in,$(filter tools/lab/bochs/%,$(LINT_FILES))): | lint-setup-bochs-intel

# The lab compiles these on users' machines, where a warning must do no harm, so they count here.
lint-lab: | lint-setup-qemu-amd lint-setup-bochs-intel
	@for file in tools/lab/model/*.c tools/lab/qemu/*.c; do \
		$(CC) -std=c11 -O2 $(WARNINGS) -Wpedantic -Wconversion $(QEMU_FLAGS) -S $$file \
			-o /dev/null || exit; done
	@$(CC) $(FREESTANDING_FLAGS) $(EFI_CFLAGS) -Wconversion -fsyntax-only tools/lab/bochs/*.c
	@$(CXX) -Wall -Wextra -Wshadow $(WERROR) $(BOCHS_FLAGS) -fsyntax-only tools/lab/bochs/*.cc

.PHONY: lint-setup-qemu-amd lint-setup-bochs-intel
lint-setup-qemu-amd lint-setup-bochs-intel:
	@tools/lab/lab setup $(@:lint-setup-%=%)
