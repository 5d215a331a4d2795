"""PBS's periodic hook: clears the lists and estimates that a dead lastlap hook has left behind.

It runs in a child of pbs_server, where a failure harms nothing.
"""

import json
import os
import subprocess

import pbs

try:
    with open(pbs.hook_config_filename) as file:
        command = json.load(file)["lastlap"]
    # The server's own Python settings would break lastlap's.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    done = subprocess.run(
        [command, "release", "--scheduler", "pbs", "--expired"],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=50,
    )
    for line in done.stdout.decode(errors="replace").splitlines()[-20:]:
        pbs.logmsg(pbs.EVENT_DEBUG, f"lastlap: {line}")
except BaseException as error:  # The hook's alarm arrives as KeyboardInterrupt.
    pbs.logmsg(pbs.EVENT_DEBUG, f"lastlap: nothing was released: {error!r}")
pbs.event().accept()
