"""Where PyInstaller finds our hook. An entry point in pyproject.toml leads it here."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
