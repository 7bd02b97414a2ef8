"""Runs one test function in this new process, for `support.in_subprocess`."""

import inspect
import pickle
import sys
from importlib import import_module

if __name__ == "__main__":
    module, name, arguments = sys.argv[1:]
    test = inspect.unwrap(getattr(import_module(module), name))
    test(**pickle.loads(bytes.fromhex(arguments)))
