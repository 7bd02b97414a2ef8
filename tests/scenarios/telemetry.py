"""Opens the runtime with telemetry on or off, and prints what is left in the environment."""

import os
import sys

import ort_cffi as ort

ort.configure(telemetry=sys.argv[1] == "True")
ort.devices()
print(os.getenv("ORT_DISABLE_TELEMETRY"))
