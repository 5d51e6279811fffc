"""Where Outlay is installed, and how to start a part of it so that it loads nothing else.

Python would also import from the current directory, from PYTHONPATH, and from each project that is
installed as editable beside Outlay. An agent can write to all of those.
"""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec

SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"

_PACKAGES = ("outlay", "outlayd", "outlay_protocol")
# With these, the dynamic linker, the C library, OpenSSL, Python or Monty load code.
_LOADING = ("LD_", "DYLD_", "GCONV_PATH", "LOCPATH", "OPENSSL_", "PYTHON", "MONTY_BIN")
_BOOT = """\
import os, runpy, sys
sys.prefix = sys.exec_prefix = sys.argv.pop(1)
sys.path += sys.argv.pop(1).split(os.pathsep)
sys.argv.remove("-m")
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)""".replace("\n", "; ")


def import_folders() -> list[str]:
    """The folders that hold Outlay and its libraries."""
    specs = (find_spec(package) for package in _PACKAGES)
    own = {os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec and spec.origin}
    added = set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return [
        folder
        for folder in sys.path
        if folder in own or (folder.endswith("-packages") and folder not in added)
    ]


def python_command(module: str, *arguments: str) -> list[str]:
    """As `python -m`, with only the standard library and `import_folders` to import from."""
    folders = os.pathsep.join(import_folders())
    isolated = [sys.executable, "-I", "-S", "-c", _BOOT, sys.prefix, folders]
    return [*isolated, "-m", module, *arguments]


def python_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The same variables, less those by which a project's code could be loaded."""
    kept = {name: value for name, value in environment.items() if not name.startswith(_LOADING)}
    kept["PATH"] = SYSTEM_PATH
    # Some builds of Python find their own libraries only through this.
    libraries = environment.get("LD_LIBRARY_PATH", "").split(":")
    if needed := list(filter(_is_installed_library_folder, libraries)):
        kept["LD_LIBRARY_PATH"] = ":".join(needed)
    return kept


def _is_installed_library_folder(folder: str) -> bool:
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        return False
    if os.path.normpath(folder) == os.path.join(sys.base_prefix, "lib"):
        return True
    owner = os.lstat(folder).st_uid
    return owner != os.getuid() and not os.access(folder, os.W_OK)
