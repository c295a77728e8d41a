"""Python imports this as it starts, in the environment that `pretend_environment` gives."""

import ctypes
import json
import os

from harness.pretend import pretend_gpus

pretending = pretend_gpus(*json.loads(os.environ["PRETEND_GPUS"]))
machine = pretending.__enter__()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pretending))  # It lasts through Python's own shutdown.
