# The tally tool and its library, and the demonstration.

.PHONY: run

VERSION := 0.1.0
SONAME := libtally.so.0
PROBE_SONAME := libtally-probe.so.0
GLIB_OPTIONS = $(shell pkg-config --cflags glib-2.0)
GLIB_CFLAGS = $(call once,GLIB_CFLAGS,$(patsubst -I%,-isystem %,$(GLIB_OPTIONS)))
TOOL_INCLUDES = -Itools -Itools/tally
TOOL_CFLAGS = $(COMMON_CFLAGS) $(TOOL_INCLUDES) -D_GNU_SOURCE -DTALLY_VERSION='"$(VERSION)"' \
	-O2 $(FORTIFY) -fno-strict-aliasing -fPIC -fvisibility=hidden $(GLIB_CFLAGS) \
	$(CPPFLAGS) $(CFLAGS)
# The level may be the builder's, or built into the compiler, and must not be defined twice.
FORTIFY := -U_FORTIFY_SOURCE \
	$(if $(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,-D_FORTIFY_SOURCE=2)
LIBTALLY_LIBS := -larchive -lelf -lfdisk -ljansson -lm -lpfm -lsodium -pthread
TALLY_LIBS := -larchive -lbpf -ldw -lelf -lglib-2.0 -lgsl -lgslcblas -ljansson -lncurses -lm -liberty -lzstd
HEADERS += $(wildcard tools/libtally/*.h tools/tally/*.h tools/tally/*/*.h tools/tally/*/*/*.bt)
# tally has its own copy of the freestanding helpers, since the library does not export them.
TALLY_SOURCES := $(wildcard tools/tally/*.c tools/tally/*/*.c) core/lib/config_syntax.c \
	core/lib/config_value.c core/lib/frame.c core/lib/text.c core/lib/utf8.c
TALLY_OBJECTS := $(TALLY_SOURCES:%.c=$(BUILD)/host/%.o)

# The parser and the loaders are the hypervisor's own, so the two accept the same files.
LIBTALLY_SOURCES := $(wildcard tools/libtally/*.c core/lib/config*.c core/lib/text.c \
	core/lib/frame.c core/lib/packet.c core/lib/schema.c core/lib/script.c core/lib/utf8.c pmu/events.c \
	tools/lab/model/events.c arch/x86/loader/*.c)

$(BUILD)/host/%.o: %.c tools/tools.mk $(COMPILER)
	$(call step,CC)
	$(CC) $(TOOL_CFLAGS) $(LIST_HEADERS) -c $< -o $@

$(BUILD)/host/tools/tally/%.o: TOOL_INCLUDES = -Itools/tally
$(BUILD)/host/tools/libtally/%.o: TOOL_INCLUDES = -Itools
$(BUILD)/host/tools/tally/html_report/write.o: $(wildcard $(addprefix tools/tally/html_report/*.,css js))
$(addprefix $(BUILD)/host/tools/tally/linux/,guest_state.o probe_kernel.o): \
	$(wildcard tools/tally/linux/scripts/*.bt)

$(BUILD)/libtally.a: $(LIBTALLY_SOURCES:%.c=$(BUILD)/host/%.o)
	$(call step,AR)
	rm -f $@
	$(AR) rcs $@ $^

# tally uses only the library's public interface. So its objects may have read no header but their
# own, the public ones and core/lib's, and they must link against what libtally.so exports. The
# archive then takes its place, so that a copy of tally works by itself.
$(BUILD)/tally: $(TALLY_OBJECTS) $(BUILD)/libtally.so $(BUILD)/libtally.a
	$(call step,LD)
	! sed -n 's/^\([^/].*\.h\):$$/\1/p' $(TALLY_OBJECTS:.o=.d) | sort -u | xargs realpath -ms --relative-to=. | \
		grep -Ev '^(tools/tally|include/tally|(include/)?core/lib)/' | sed 's/^/tally must not include /' | grep .
	ln -sfnr tools/lab $(BUILD)/lab
	ln -sfnr tools/probes $(BUILD)/probes
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter-out %.a,$^) $(TALLY_LIBS) -o $@
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter-out %.so,$^) $(TALLY_LIBS) $(LIBTALLY_LIBS) -o $@

all: $(BUILD)/libtally.so

$(BUILD)/libtally.so: $(LIBTALLY_SOURCES:%.c=$(BUILD)/host/%.o)
	$(call step,LD)
	ln -sf libtally.so $(BUILD)/$(SONAME)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),--no-undefined $^ \
		$(LIBTALLY_LIBS) -o $@

# tally/probe_script.h. The linker takes only those of tally's objects that these two lead to.
PROBE_OBJECTS := $(addprefix $(BUILD)/host/tools/tally/probe/,open.o run.o)

all: $(BUILD)/libtally-probe.so

$(BUILD)/libtally-probe.so: $(TALLY_OBJECTS) $(BUILD)/libtally.so
	$(call step,LD)
	rm -f $(BUILD)/host/tally.a
	$(AR) rcsT $(BUILD)/host/tally.a $(filter-out $(PROBE_OBJECTS),$(TALLY_OBJECTS))
	ln -sf libtally-probe.so $(BUILD)/$(PROBE_SONAME)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(PROBE_SONAME),--no-undefined,--as-needed \
		-Wl,--exclude-libs,ALL,-rpath,'$$ORIGIN' $(PROBE_OBJECTS) $(BUILD)/host/tally.a \
		$(BUILD)/libtally.so $(TALLY_LIBS) -o $@

all: $(BUILD)/examples/count $(BUILD)/examples/probe $(BUILD)/examples/profile

$(BUILD)/examples/probe: $(BUILD)/libtally-probe.so
$(BUILD)/examples/probe: EXAMPLE_LIBS := -ltally-probe
$(BUILD)/examples/%: tools/examples/%.c $(BUILD)/libtally.so
	$(call step,CC)
	$(CC) $(COMMON_CFLAGS) $(CFLAGS) $(LDFLAGS) $< -L$(BUILD) $(EXAMPLE_LIBS) -ltally \
		-Wl,-rpath,'$$ORIGIN/..' -o $@

MACHINE ?= auto

run:
	echo 'Building in $(BUILD), which takes a minute or two the first time'
	$(MAKE) $(IN_PARALLEL) $(if $(V),,--silent) all
	tools/demo/prepare $(BUILD)/demo
	$(BUILD)/tally run $(BUILD)/demo/tally.conf --machine $(MACHINE) --summary

include .ci/lint.mk
