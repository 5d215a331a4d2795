ARCH ?= $(shell uname -m)
FORMATS ?= deb rpm
RELEASE ?= 1

.PHONY: packages

# Into dist/, for hosts that have the same series of Python as $(PYTHON). See docs/packages.md.
packages: .venv/.base
	$(BIN)/python -m make.packages --python $(PYTHON) --arch $(ARCH) --release $(RELEASE) dist $(FORMATS)
