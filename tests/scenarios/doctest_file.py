"""Runs the examples in a text file, in a process that has imported nothing of ours."""

import doctest
import sys

failed, tried = doctest.testfile(sys.argv[1], module_relative=False, encoding="utf-8")
assert tried and not failed
