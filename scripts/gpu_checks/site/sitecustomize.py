"""Python imports this as it starts, in the commands that the checks run and in their workers."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_others = [path for path in sys.path if path != os.path.dirname(__file__)]
if _spec := PathFinder.find_spec("sitecustomize", _others):  # The one that this one hides.
    _spec.loader.exec_module(hidden := module_from_spec(_spec))

if os.environ.get("GPU_CHECK_ON_PYTORCH"):
    from scripts.gpu_checks.standin import install

    install()
