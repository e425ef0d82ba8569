# make install, make uninstall and make deb. See docs/install.md.

.PHONY: install uninstall deb

PREFIX ?= /usr/local
DEB ?= $(BUILD)/tallyvisor_$(VERSION)_amd64.deb

# The scripts get these from the environment, where a space in a path does no harm.
install uninstall deb: export BUILD := $(BUILD)
install uninstall deb: export VERSION := $(VERSION)
install uninstall deb: export SONAME := $(SONAME)
install uninstall: export PREFIX := $(PREFIX)
deb: export DEB := $(DEB)

install: all
	@tools/package/install

uninstall:
	@tools/package/install --remove

deb: all
	@tools/package/deb
