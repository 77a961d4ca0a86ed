import pytest

from samerun.audit.switches import switches
from samerun.sources.build_system import BuildSystem
from samerun.store.tree import Spool


@pytest.mark.parametrize(
    ("path", "text", "for_pure", "for_compiled"),
    [
        ("setup.py", 'os.environ.get("A_NO_EXTENSIONS")', {"A_NO_EXTENSIONS": "1"}, {}),
        ("setup.py", "getenv('DISABLE_A_CEXT')", {"DISABLE_A_CEXT": "1"}, {}),
        ("setup.py", '"PURE" in os.environ', {"PURE": "1"}, {}),
        ("setup.py", 'get("NO_A_COMPILE", "") == "true"', {"NO_A_COMPILE": "true"}, {}),
        ("setup.py", 'env.get("BUILD_EXTENSION") != "no"', {"BUILD_EXTENSION": "no"}, {}),
        ("setup.py", 'get("BUILD_C_EXTENSION") == "0"', {"BUILD_C_EXTENSION": "0"}, {}),
        ("setup.py", 'getenv("A_USE_MYPYC")', {}, {"A_USE_MYPYC": "1"}),
        ("pyproject.toml", "enable-by-default = false", {}, {"HATCH_BUILD_HOOKS_ENABLE": "1"}),
        ("own/backend/hooks.py", '"A_NO_CYTHON"', {"A_NO_CYTHON": "1"}, {}),
        ("package/module.py", '"A_NO_EXTENSIONS" "A_USE_CYTHON"', {}, {}),
        ("setup.py", '"LD_PRELOAD" "A_NO_CONTEXT" "A_DEBUG_BUILD" "BUILD_EXT"', {}, {}),
    ],
)
def test_switches_come_from_the_build_scripts(tmp_path, path, text, for_pure, for_compiled):
    with Spool(tmp_path) as spool:
        source = {path: spool.add(text.encode())}
    system = BuildSystem.model_validate({"backend-path": ["./own/"]})

    assert switches(source, system, compiled=False) == for_pure
    assert switches(source, system, compiled=True) == for_compiled
