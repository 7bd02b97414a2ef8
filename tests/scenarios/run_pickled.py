"""Runs a pickled session on the input that is stored with it, and pickles the outputs."""

import pickle
import sys
from pathlib import Path

source, target = map(Path, sys.argv[1:])
session, array = pickle.loads(source.read_bytes())
target.write_bytes(pickle.dumps(list(session(array))))
