"""Skips a test visibly when a system program is missing; in CI that is a failure."""

import os
import shutil

import pytest


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if path is None:
        problem = f"{name} is not installed; tests/packages/ lists the Debian packages"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)
    return path
