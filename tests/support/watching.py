"""A user who has `samerun run --watch --json` running."""

import queue
import signal
import threading

from support.project import Done


class Watching:
    def __init__(self, project, *arguments, **options):
        self.process = project.start("run", "--watch", "--json", *arguments, **options)
        self.err, self.latest = "", None
        self._documents = queue.SimpleQueue()
        self._readers = [threading.Thread(target=read) for read in (self._read_out, self._read_err)]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.send_signal(signal.SIGINT)
        try:
            status = self.process.wait(120)
        finally:
            self.process.kill()
            for reader in self._readers:
                reader.join()
            for stream in (self.process.stdin, self.process.stdout, self.process.stderr):
                stream.close()
        assert failure or (status == 130 and 'watching.py", line' not in self.err), self.err

    def _read_out(self):
        text = ""
        for line in self.process.stdout:
            text += line
            if line == "}\n":
                self.latest = Done(0, text, "")
                self._documents.put(self.latest)
                text = ""
        self._documents.put(None)

    def _read_err(self):
        for line in self.process.stderr:
            self.err += line

    def next(self):
        """What the next run that is not dropped prints."""
        try:
            done = self._documents.get(timeout=180)
        except queue.Empty:
            done = None
        assert done, self.err
        return done

    @property
    def starts(self):
        """For each run but the first, what it names as changed."""
        lines = self.err.splitlines()
        return [line.partition(". Changed: ")[2] for line in lines if ". Changed: " in line]


def assert_follows_saves(project, **options):
    """Watch a clone of the fixture `upstream` through each kind of save, until Ctrl-C."""

    def failed():
        (cell,) = watching.next().cells.values()
        return [test for test, outcome in cell["tests"].items() if outcome == "failed"]

    source = project.folder / "src/demo/__init__.py"
    good = source.read_bytes()
    project.samerun("run")  # the first may take long, for its images
    with Watching(project, **options) as watching:
        assert not failed()
        source.write_bytes(b"def double(number):\n    return 3 * number\n")
        assert failed()
        project.write("../saving", good).replace(source)
        assert not failed()
        project.write("tests/new/test_new.py", "def test_it():\n    assert False\n")
        assert failed() == ["tests/new/test_new.py::test_it"]
        (project.folder / "tests/new/test_new.py").unlink()
        assert not failed()
    assert watching.starts[0] == "src/demo/__init__.py"
