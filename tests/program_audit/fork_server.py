"""Starts an audit's process by a fork, which spares it the imports. It reads one job a line."""

import gc
import json
import os
import signal
import sys

import numpy.random  # noqa: F401

from tinygrad_bp.program_audit.child import main

gc.freeze()  # or a collection in each fork would copy all that has been imported
for line in sys.stdin:
    arguments, typed, seconds = json.loads(line)
    if os.fork() == 0:
        os.dup2(os.open(typed, os.O_RDONLY), 0)
        for output in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), output)
        signal.alarm(seconds)
        sys.argv[1:] = arguments
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
