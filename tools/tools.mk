# The tally tool and its library, and the demonstration.

.PHONY: run

VERSION := 0.1.0
TOOL_CFLAGS := $(COMMON_CFLAGS) -Itools -D_GNU_SOURCE -DTALLY_VERSION='"$(VERSION)"' -O2 \
	-D_FORTIFY_SOURCE=2 -fno-strict-aliasing
HEADERS += $(wildcard tools/libtally/*.h tools/tally/*.h)

# The parser and the loaders are the hypervisor's own, so the two accept the same files.
LIBTALLY_SOURCES := $(wildcard tools/libtally/*.c core/lib/config*.c core/lib/text.c \
	arch/x86/guest/loader*.c)

$(BUILD)/host/%.o: %.c | $(PACKAGES)
	@mkdir -p $(@D)
	$(CC) $(TOOL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libtally.a: $(LIBTALLY_SOURCES:%.c=$(BUILD)/host/%.o)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tally: $(patsubst %.c,$(BUILD)/host/%.o,$(wildcard tools/tally/*.c)) $(BUILD)/libtally.a
	ln -sfnr tools/lab $(BUILD)/lab
	$(CC) $^ -ldw -o $@

MACHINE ?= auto

run: all
	tools/demo/prepare $(BUILD)/demo
	$(BUILD)/tally run $(BUILD)/demo/tally.conf --machine $(MACHINE) --summary

include .ci/lint.mk
