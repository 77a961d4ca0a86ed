import subprocess

import pytest

from samerun.advice.compilers import compiler_errors

SOURCES = {
    "gcc": ("a.c", "int f() { int unused; return 0; }\nint g() { return oops; }\n", "-Wall", "-c"),
    "rustc": ("a.rs", "fn main() { let unused = 1; }\nfn g() -> u8 { oops }\n"),
}


@pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=pytest.mark.needs(name)) for name in SOURCES]
)
def test_an_error_is_taken_out_of_the_warnings_and_commands_around_it(compiler, tmp_path):
    name, source, *options = SOURCES[compiler]
    (tmp_path / name).write_text(source)
    command = [compiler, *options, name]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    errors = compiler_errors(f"running build_ext\n{said}error: command {command} failed\n")
    assert f"{name}:2:" in errors and "oops" in errors and "^" in errors
    assert "unused" not in errors and "command" not in errors and "aborting" not in errors


def test_a_back_ends_own_error_is_no_compilers():
    assert compiler_errors("error: package directory 'src' does not exist\n") == ""
