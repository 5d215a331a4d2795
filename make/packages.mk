ARCH ?= $(shell uname -m)
FORMATS ?= deb rpm
RELEASE ?= 1

.PHONY: packages test-guest

# Into dist/, for hosts that have the same series of Python as $(PYTHON). See docs/packages.md.
packages: .venv/.base
	$(BIN)/python -m make.packages --python $(PYTHON) --arch $(ARCH) --release $(RELEASE) dist $(FORMATS)

.cache/guest/vmlinuz: tests/guest/build.sh tests/guest/commands.service
	tests/guest/build.sh $(@D)
	@touch $@

# As root on Debian 12, with qemu-system-arm, cpio, e2fsprogs and kmod.
test-guest: install .cache/guest/vmlinuz
	$(BIN)/pytest -q -s tests/guest/on_arm.py
