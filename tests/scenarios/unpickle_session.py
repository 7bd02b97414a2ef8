"""Loads a pickled session before anything is registered, and prints its provider and a result."""

import pickle
import sys
from pathlib import Path

session = pickle.loads(Path(sys.argv[1]).read_bytes())
print(session.providers[0], session([1])[0])
