"""Tells PyInstaller to take the kernels along, since it cannot see a library loaded by its path."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
