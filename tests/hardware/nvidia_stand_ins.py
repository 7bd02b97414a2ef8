"""Builds stand_ins/nvidia.c under the name of each library that the runtime's providers need."""

import ctypes
import re
import subprocess
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).parent / "stand_ins"
DRIVER = "libcuda.so.1"
# The functions that may do nothing. Any other that the C file lacks ends the process.
HARMLESS = re.compile(
    r"__cuda(Un)?[rR]egister|cuInit|cuDevicePrimaryCtxRelease|cudaEvent|cudaStreamWaitEvent"
    r"|cuda(Get|PeekAt)LastError|.*(Create|Destroy|SetStream|MathMode)"
)


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def build(runtime_folder, folder):
    """Fill a folder for `LD_LIBRARY_PATH`. One library serves under all the names."""
    providers = [
        runtime_folder / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")
    ]
    # NVIDIA gives each function the name of its library as a version, except in the driver.
    by_version = defaultdict(set, {"": {"cuInit"}})
    imports = output_of("nm", "--dynamic", "--undefined-only", *providers)
    for name, version in re.findall(r"(?m) U (\w+)(?:@(libcu\S+))?$", imports):
        if name != "Provider_GetHost":
            by_version[version].add(name)
    script = folder / "versions.map"
    script.write_text(
        "".join(
            f"{version} {{ global: {'; '.join(names)}; }};\n"
            for version, names in by_version.items()
            if version
        )
    )

    compiled, library = folder / "nvidia.o", folder / DRIVER
    output_of("cc", "-Wall", "-Werror", "-fPIC", "-c", SOURCES / "nvidia.c", "-o", compiled)
    written = output_of("nm", "--defined-only", "--just-symbols", compiled).split()
    aliases = [
        f"-Wl,--defsym={name}={'succeed' if HARMLESS.match(name) else 'unsupported'}"
        for name in set().union(*by_version.values()).difference(written)
    ]
    output_of("cc", "-shared", compiled, f"-Wl,--version-script={script}", *aliases, "-o", library)
    needed = re.findall(r"\[(lib(?:cu|nv)\S+)\]", output_of("readelf", "--dynamic", *providers))
    for name in set(needed) - {DRIVER}:
        (folder / name).symlink_to(library)


def build_sysfs(folder):
    """Give a library to preload, with which the runtime finds one NVIDIA card in sysfs."""
    card = folder / "drm" / "card0"
    hardware = folder / "0000:01:00.0"
    card.mkdir(parents=True)
    hardware.mkdir()
    (hardware / "vendor").write_text("0x10de\n")
    (hardware / "device").write_text("0x2330\n")
    (card / "device").symlink_to(hardware)
    library = folder / "sysfs.so"
    flags = "-Wall", "-Werror", "-fPIC", "-shared", f'-DFOLDER="{card.parent}"'
    output_of("cc", *flags, SOURCES / "sysfs.c", "-o", library)
    return library


def library():
    """The stand-ins, in a process that has their folder on its loader's path."""
    return ctypes.CDLL(DRIVER)


def variable(name):
    """One of the C file's counters or switches, whose `value` can be read and set."""
    return ctypes.c_long.in_dll(library(), name)
