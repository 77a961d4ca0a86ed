"""Lets a job's Python start, and import modules of the image, before the project's files are there.

The launcher starts the job's very command, with this file as `sitecustomize`. That imports the
modules, says which names it looked for, and waits. If a file that arrives would have changed any
of that, the process executes its command anew. It keeps its id and its streams either way.
"""

import os
import sys

TYPE_CHECKING = False  # the waiting Python must import nothing that a cold one would not
if TYPE_CHECKING:
    from typing import Any, Callable

REPORT, ORDER = 900, 901  # the waiting Python's ends of two pipes. It closes them before it goes on
GO_ON = b"go on"
IMPORT_SECONDS = 60
MODULE_ENDINGS = ("", "py", "pyc", "so")
METADATA_ENDINGS = ("dist-info", "egg-info", "egg-link", "egg")
# What Python reads as it starts, in site-packages, in /venv and beside its program.
START_ENDINGS = ("pth", "_pth", "start")
START_NAMES = ("python", "pyvenv.cfg", "pybuilddir.txt")
ANY_PACKAGE = "metadata:"  # in a report, followed by the name of a package unless all were listed


class Lookups:
    """An import hook that finds nothing. It notes the modules and packages that are asked for."""

    def __init__(self) -> None:
        self.names = {"sitecustomize", "usercustomize"}
        self.may_have_read_project = False

    def audit(self, event: str, arguments: "tuple[object, ...]") -> None:
        if event in ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"):
            self.may_have_read_project = True
        elif event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = str(arguments[0] or ".")
            self.may_have_read_project |= path.startswith("/src") or not path.startswith("/")

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name.partition(".")[0])

    def find_distributions(self, context: object = None) -> "list[object]":
        self.names.add(ANY_PACKAGE + package_name(getattr(context, "name", None) or ""))
        return []


def package_name(spelled: str) -> str:
    return "".join(filter(str.isalnum, spelled.lower()))


def read_all(descriptor: int) -> bytes:
    data = b""
    while chunk := os.read(descriptor, 65536):
        data += chunk
    os.close(descriptor)
    return data


def preload(first_folder: str, modules: "list[str]") -> "set[str]":
    """Import the modules. Returns all names that this process looked for, or none if that fails."""
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    others = [folder for folder in sys.path if not folder.startswith("/venv/")]
    if finder.find_spec("sitecustomize", others):  # this file has taken its place
        return set()
    sys.meta_path.insert(0, lookups := Lookups())
    if "pytest" not in modules:  # which reads nothing yet. A hook stays, and would slow the tests
        sys.addaudithook(lookups.audit)
    sys.path.insert(0, first_folder)  # as Python does once `site` is through
    try:
        for module in modules:
            try:
                __import__(module)
            except ModuleNotFoundError as error:  # this release of a back end may do without it
                if error.name != module:
                    raise
        if "pytest" in modules and not any("no:" in argument for argument in sys.argv):
            # pytest imports its own plugins before it looks at any file.
            for plugin in sys.modules["_pytest.config"].default_plugins:
                __import__(f"_pytest.{plugin}")
        sys.stdout.flush()
        sys.stderr.flush()
        sys.meta_path.remove(lookups)
        sys.path.remove(first_folder)
    except BaseException:
        return set()
    if lookups.may_have_read_project:
        return set()
    if "pkg_resources" in sys.modules:  # it lists the packages in its own way
        lookups.names.add(ANY_PACKAGE)
    return lookups.names | {name.partition(".")[0] for name in sys.modules}


def wait(first_folder: str, modules: "list[str]") -> None:
    """The waiting Python's part. It returns only if the command is to go on in this state."""
    folder = os.getcwd()
    os.write(REPORT, os.fsencode("\0".join(preload(first_folder, modules)) + "\0"))
    os.close(REPORT)
    if (order := read_all(ORDER)) != GO_ON:
        os.chdir(folder)
        variables = read_all(os.open("/proc/self/environ", os.O_RDONLY)).split(b"\0")[:-1]
        environment = dict(variable.partition(b"=")[::2] for variable in variables)
        command = order.split(b"\0")
        os.execvpe(command[0], command, environment)
    for finder in sys.path_importer_cache.values():
        if finder and hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def all_below(folders: "list[str]") -> "set[str]":
    found: set[str] = set()
    for top in folders:
        for folder, subfolders, files in os.walk(top):
            found.update(f"{folder}/{name}" for name in subfolders + files)
    return found


class WaitingPython:
    """The launcher's part. `job` has the expected command, and `source` this file's text."""

    def __init__(self, job: "dict[str, Any]") -> None:
        self.job = job
        self.site_packages: str = job["site_packages"]
        self.cwd: str = job["cwd"]
        is_module = job["command"][1] == "-m"
        self.first_folder = self.cwd if is_module else os.path.dirname(job["command"][1])
        self.modules = ["runpy", *job["preload"]] if is_module else job["preload"]
        self.looked_for: set[str] = set()
        self.given: set[str] = set()  # the paths that were there when it started
        self.made: list[str] = []  # and those that it made, such as bytecode

    def start(self, start_command: "Callable[[], tuple[int, int]]") -> bool:
        """Start the Python, and return once it waits. False if none does."""
        import marshal
        from importlib.machinery import PathFinder
        from importlib.util import MAGIC_NUMBER

        if PathFinder.find_spec("sitecustomize"):  # the image's own would come first
            return False
        os.makedirs(self.cwd, exist_ok=True)
        self.given = all_below(self.job["writable"])
        # After an ImportError, `site` goes on as if there were no such module.
        call = f"wait({self.first_folder!a}, {self.modules!a})\nraise ImportError(name=__name__)"
        code = compile(f"{self.job['source']}\n{call}", "<samerun>", "exec", dont_inherit=True)
        with open(hook := f"{self.site_packages}/sitecustomize.pyc", "xb") as file:
            file.write(MAGIC_NUMBER + bytes(12) + marshal.dumps(code))
        (reports, report), (order, self.orders) = os.pipe(), os.pipe()
        os.dup2(report, REPORT)
        os.dup2(order, ORDER)
        self.process, self.complaints = start_command()
        for descriptor in (report, order, REPORT, ORDER):
            os.close(descriptor)
        is_waiting = self.hear(reports)
        os.unlink(hook)
        self.made = sorted(all_below(self.job["writable"]) - self.given)
        if not is_waiting:
            os.close(self.orders)
            os.close(self.complaints)
            self.remove_what_it_made()
        return is_waiting

    def hear(self, reports: int) -> bool:
        """Take the Python's report. If it has died or hangs, end it and return False."""
        import select
        import signal

        if select.select([reports], [], [], IMPORT_SECONDS)[0]:
            if report := read_all(reports):
                self.looked_for = set(os.fsdecode(report).split("\0")) - {""}
                return True
        else:
            os.close(reports)
        os.kill(self.process, signal.SIGKILL)
        os.waitpid(self.process, 0)
        return False

    def release(self, command: "list[str]", log: int) -> None:
        """Now that all files are there, let the Python go on, or have it execute `command` anew."""
        import select

        has_printed = False
        while select.select([log], [], [], 0)[0] and os.read(log, 65536):
            has_printed = True
        if command == self.job["command"] and not has_printed and self.is_as_if_cold():
            order = GO_ON
            for path in self.made:  # a cold start makes them last, and so changes their folders
                os.rename(path, f"{path}-renewing")
                os.rename(f"{path}-renewing", path)
        else:
            order = b"\0".join(map(os.fsencode, command))
            self.remove_what_it_made()
        with open(self.orders, "wb") as orders:
            orders.write(order)

    def remove_what_it_made(self) -> None:
        for path in reversed(self.made):
            status = os.stat(folder := os.path.dirname(path))
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
            elif not os.listdir(path):
                os.rmdir(path)
            os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))

    def is_as_if_cold(self) -> bool:
        """Whether a Python that started now would find just what the waiting one has found."""
        if not self.looked_for:
            return False
        for folder in ("/venv", "/venv/bin", "/venv/lib"):
            for entry in os.scandir(folder):
                if entry.path not in self.given and entry.name.startswith(START_NAMES):
                    return False
        for folder in {self.site_packages, self.cwd, self.first_folder}:
            for entry in os.scandir(folder):
                # The project may share a folder with a package of the image.
                may_differ = entry.path not in self.given or entry.is_dir(follow_symlinks=False)
                if may_differ and self.was_looked_for(entry.name):
                    return False
        return True

    def was_looked_for(self, name: str) -> bool:
        """Whether a file or folder of this name on the import path would have been noticed."""
        stem, _, endings = name.partition(".")
        ending = endings.rpartition(".")[2]
        if ending in METADATA_ENDINGS:
            package = package_name(name.rpartition(".")[0].partition("-")[0])
            return bool({ANY_PACKAGE, ANY_PACKAGE + package} & self.looked_for)
        if ending in START_ENDINGS or name == "pybuilddir.txt":
            return True
        return ending in MODULE_ENDINGS and stem in self.looked_for
