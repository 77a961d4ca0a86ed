"""Notes what a cell's Python processes ask for, without changing what they get.

A `.pth` file calls `start` in each process. This module imports nothing that Python has not loaded
already, since tests may look at `sys.modules`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

NOTES = "/run/observed.txt"
STACKS, STACK_SIGNAL = "/run/stacks.txt", 61  # the launcher sends that at the time limit
STACKS_DESCRIPTOR = 1000  # far from the low ones, which programs count on
faulthandler: "Any" = None


def note(*fields: str) -> None:
    """Append one line of tab-separated fields, which the host reads after the cell."""
    try:
        descriptor = os.open(NOTES, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(descriptor, os.fsencode("\t".join(fields) + "\n"))
        os.close(descriptor)
    except Exception:  # a test may have replaced or broken any of these functions
        pass


class ImportObserver:
    """An import hook that finds nothing. It notes who asks for a module that the wheel lacks."""

    def __init__(self, lacking: set[str], image_lacks_tables: bool) -> None:
        self.lacking = lacking
        self.image_lacks_tables = image_lacks_tables

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "ctypes.util" and self.image_lacks_tables:
            sys.addaudithook(note_library_search)
        if name not in self.lacking:
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("importlib"):
            if frame.f_globals["__name__"] == "importlib.util":
                return  # it only asks whether the module exists
            frame = frame.f_back
        note("import", name, frame.f_code.co_filename)


class AfterImport:
    """An import hook that hands one module to `change`, once it has been executed."""

    def __init__(self, name: str, change: "Callable[[Any], None]") -> None:
        self.name = name
        self.change = change

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.name:
            return None
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path, target)
        if spec and hasattr(spec.loader, "path"):  # only a file has a loader of its own

            def execute(module: "Any") -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                self.change(module)

            spec.loader.exec_module = execute
        return spec


def after_import(name: str, change: "Callable[[Any], None]") -> bool:
    """Have `change` called with the module `name`. False if that was asked for before."""
    if any(isinstance(hook, AfterImport) and hook.name == name for hook in sys.meta_path):
        return False  # in a virtualenv, Python reads each .pth file twice
    sys.meta_path.insert(0, AfterImport(name, change))
    if name in sys.modules:
        change(sys.modules[name])
    return True


class FileObserver:
    """An audit hook that notes which of the project's code opens data of one of the `packages`."""

    def __init__(self, packages: list[str]) -> None:
        self.packages = packages
        self.noted: set[tuple[str, str]] = set()

    def __call__(self, event: str, arguments: tuple[object, ...]) -> None:
        if event != "open" or not isinstance(path := arguments[0], str):
            return
        if path.endswith((".py", ".pyc")) or not any(each in path for each in self.packages):
            return
        frame = sys._getframe()
        while frame.f_back and not self.is_projects(frame.f_code.co_filename):
            frame = frame.f_back
        if (
            path.startswith("/src/")
            and (opening := (path, frame.f_code.co_filename)) not in self.noted
        ):
            self.noted.add(opening)
            note("open", *opening)

    def is_projects(self, file: str) -> bool:
        """An installed module counts too, since it may be a link into /src."""
        return file.startswith("/src/") or any(
            f"/site-packages{package}" in file for package in self.packages
        )


def note_library_search(event: str, arguments: tuple[object, ...]) -> None:
    if event == "subprocess.Popen" and arguments[0] == "/sbin/ldconfig":
        note("used", "ctypes.util.find_library")


def note_mime_types() -> None:
    if getattr(sys.modules.get("mimetypes"), "inited", False):
        note("used", "/etc/mime.types")


def note_childs_exception(test: str) -> None:
    if hasattr(sys, "last_value"):
        from samerun_command import note_exception_in_test

        note_exception_in_test(test)


def note_stacks() -> None:
    if os.path.lexists(f"/proc/self/fd/{STACKS_DESCRIPTOR}"):
        return
    opened = os.open(STACKS, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    try:
        os.dup2(opened, STACKS_DESCRIPTOR, inheritable=False)
    finally:
        os.close(opened)
    faulthandler.register(STACK_SIGNAL, STACKS_DESCRIPTOR)
    if not faulthandler.is_enabled():
        faulthandler.enable(STACKS_DESCRIPTOR)


def note_endings() -> None:
    """Have this process note where it hangs or crashes, and its exception if a test started it."""
    global faulthandler
    if faulthandler:
        return  # in a virtualenv, Python reads each .pth file twice
    was_loaded = "faulthandler" in sys.modules
    faulthandler = __import__("faulthandler")
    if not was_loaded:
        del sys.modules["faulthandler"]
    try:  # noqa: SIM105
        note_stacks()
    except (OSError, RuntimeError, ValueError):  # a test may have started it under any limits
        pass
    test = os.environ.get("PYTEST_CURRENT_TEST")
    if test and os.environ.get("SAMERUN_REPORT") != "0":
        import atexit

        atexit.register(note_childs_exception, test.rpartition(" ")[0])


def start(lacking: str, image_lacks_tables: bool) -> None:
    """Begin to observe. `lacking` holds words: modules, and as `/name/` packages that lack data."""
    if any(isinstance(finder, ImportObserver) for finder in sys.meta_path):
        return  # in a virtualenv, Python reads each .pth file twice
    sys.meta_path.insert(0, ImportObserver(set(lacking.split()), image_lacks_tables))
    if packages := [word for word in lacking.split() if word.startswith("/")]:
        sys.addaudithook(FileObserver(packages))
    if image_lacks_tables:
        import atexit

        atexit.register(note_mime_types)
