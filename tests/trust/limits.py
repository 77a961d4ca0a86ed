"""Time `samerun verify` on bundles at and past the limits, under a cap on memory and time.

From tests/: python -m trust.limits [BUNDLE KEY.pub]
"""

import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from samerun.attest.keys import generate_key
from samerun.formats import sealing
from trust.simulator import BASELINE, Simulator, forge, read_zip, write_folder

CAPS = ["prlimit", f"--as={2**30}", "--cpu=60"]
# A process inherits its parent's peak memory, so a small one stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
wall, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(wall, used.ru_utime + used.ru_stime, used.ru_maxrss >> 10, done.returncode, end=" ")
print(done.stderr.partition("\\n")[0][-60:])
"""


def measure(name, command, folder=None, runs=3):
    meter = [sys.executable, "-c", METER, *CAPS, *map(str, command)]
    rows = [
        subprocess.check_output(meter, cwd=folder, text=True).split(" ", 4) for _ in range(runs)
    ]
    wall, cpu = (statistics.median(float(row[column]) for row in rows) for column in (0, 1))
    peak, status, message = rows[0][2:]
    figures = f"{wall:5.2f} s, {cpu:5.2f} s of CPU, {peak:>3} MiB, exit {status}"
    print(f"{name:42} {figures}  {message.strip()}", flush=True)


def hostile(honest, key):
    """Each is a name, the files, and the size that the first of them claims."""
    most, unsigned = sealing.MAX_DOCUMENT_BYTES, {sealing.SUMS: b"", sealing.SIGNATURE: b""}
    for count in (sealing.MAX_ENTRIES + 1, sealing.MAX_ENTRIES - 3):
        names = (f"{number:0200}" for number in range(count))
        yield f"{count:,} entries, 200-byte names", unsigned | dict.fromkeys(names, b""), None
    deep = (f"{number}/{'a/' * 62}b" for number in range(100_000))
    yield "100,000 entries, each 64 folders deep", dict.fromkeys(deep, b""), None
    yield "an entry that claims 33 GiB", honest, 33 * 2**30
    yield "SHA256SUMS past 64 MiB", honest | {sealing.SUMS: bytes(most + 1)}, None
    swelling = b"[%b[]]" % (b"[]," * (most // 3 - 2))
    files = dict.fromkeys([*unsigned, sealing.LAYOUT, sealing.RELEASE], swelling)
    yield "unsigned 64 MiB documents of empty lists", files, None
    nested = {f"{BASELINE}/run.json": b"[" * most}
    yield "signed JSON, 67 million deep", forge(honest | nested, key), None


def main(folder):
    key, bundle = generate_key(folder / "key"), folder / "x.zip"
    trust = ["--trust", key.public_path]
    honest = read_zip(Simulator().release(key, bundle))
    measure("a small bundle", ["samerun", "verify", bundle, *trust])
    for name, files, claimed in hostile(honest, key):
        with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, data in files.items():
                archive.writestr(f"x/{path}", data)
            archive.filelist[0].file_size = claimed or archive.filelist[0].file_size
        measure(name, ["samerun", "verify", bundle, *trust], runs=1)

    Simulator(inputs={"large": bytes(2**30)}).release(key, bundle)
    measure("a 1 GiB input", ["samerun", "verify", bundle, *trust], runs=1)
    for count, runs in ((100_000, 1), (10_000, 5)):
        inputs = {f"{n // 100}/test_{n}.py": b"pass  # %d\n" % n * 80 for n in range(count)}
        Simulator(inputs=inputs).release(key, bundle)
        measure(f"{count:,} inputs", ["samerun", "verify", bundle, *trust], runs=runs)
    unpacked = write_folder(read_zip(bundle), folder / "unpacked")
    measure("10,000 inputs, unpacked", ["samerun", "verify", unpacked, *trust], runs=5)
    stock = ["in-toto-verify", "--layout", sealing.LAYOUT, "--link-dir", sealing.ATTESTATIONS]
    stock += ["--verification-keys", key.public_path]
    measure("10,000 inputs, in-toto-verify", stock, unpacked, runs=5)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], ["samerun", "verify", sys.argv[1], "--trust", sys.argv[2]], runs=9)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
