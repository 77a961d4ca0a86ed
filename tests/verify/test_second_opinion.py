"""in-toto's own verifier, after ours."""

import json

from samerun.core.formats import sealing
from support.simulator import envelope_of, forge, payload_of, write_folder


def test_in_toto_agrees_and_leaves_the_folder_alone(command, honest, key, tmp_path):
    folder = write_folder(honest, tmp_path / "unpacked")
    before = sorted(folder.rglob("*"))
    done = command("verify", folder, "--trust", key.public_path, "--in-toto", "--json")
    assert json.loads(done.stdout)["in_toto"] == {"agrees": True, "problem": None}
    assert sorted(folder.rglob("*")) == before


def test_a_layout_that_ours_refuses_never_reaches_in_toto(command, honest, key, tmp_path):
    layout = payload_of(honest[sealing.LAYOUT], key)
    layout["inspect"][0]["run"] = ["touch", str(tmp_path / "ran")]
    forged = forge(honest | {sealing.LAYOUT: envelope_of(layout, key)}, key)
    folder = write_folder(forged, tmp_path / "forged")
    done = command("verify", folder, "--trust", key.public_path, "--in-toto")
    assert done.returncode == 1 and "root.layout" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_crash_of_in_toto_is_named(command, honest_zip, key, tmp_path):
    (tmp_path / "in_toto.py").write_text("raise ImportError('half installed')")
    arguments = ("verify", honest_zip, "--trust", key.public_path, "--in-toto")
    done = command(*arguments, env={"PYTHONPATH": str(tmp_path)})
    assert "does not confirm the bundle: ImportError: half installed" in done.stdout


def test_in_totos_doubt_is_shown_and_ours_still_decides(command, honest_zip, key, tmp_path):
    """Without `true` on the PATH, in-toto cannot run the layout's inspection."""
    done = command(
        *("verify", honest_zip, "--trust", key.public_path, "--in-toto"),
        env={"PATH": str(tmp_path)},
    )
    assert done.returncode == 0
    assert "in-toto-verify does not confirm the bundle" in done.stdout
