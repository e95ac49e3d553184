"""What earlier runs and users left in an output folder never passes for the new model's."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.building.verifying.divergence import Mismatch
from npucore.contracts.seals import seal_of
from npucore.host.bundles import read_bundle
from npucore.output.bundles import _outgoing, place_bundle
from npucore.output.folder import output_folder
from npucore.output.leftovers import files_in
from npucore.project.opening import open_projects
from npucore_qnn import QnnBackend
from support.models import parse

RELEASE = Path(__file__).parents[1] / "release/0bce145"


def use_model(workspace, operator):
    workspace.use(parse(f"(float[1,8] x) => (float[1,8] y) {{ y = {operator} (x) }}"))


@pytest.mark.slow
def test_what_was_made_from_the_earlier_bundle_and_edits_to_it_are_moved_out(workspace):
    config = workspace.config("ascend", verify=False, quantization={"precision": "fp16"})
    bundle, app = workspace.out / "ascend", workspace.path / "app"
    use_model(workspace, "Relu")
    npucore.build(config, workspace.out)
    npucore.export(bundle, app)
    script = (bundle / "build.sh").read_text()
    for name in ("model.om", "model_linux_aarch64.OM", "notes.txt", "converted.engine"):
        (bundle / name).write_text(name)
        (app / "model" / name).write_text(name)
    assert npucore.build(config, workspace.out).notes == ()
    assert npucore.inspect(bundle).format == "npucore bundle"
    assert len(npucore.export(bundle, app).warnings) == 1
    assert (bundle / "model.om").exists()
    assert (app / "model/model.om").exists()

    use_model(workspace, "Tanh")
    (bundle / "build.sh").write_text(script + "# mine\n")
    (mine := workspace.out / "ascend.outdated-1").write_text("mine")
    moved, doubtful, edited = npucore.build(config, workspace.out).notes
    aside = workspace.out / "ascend.outdated-2"
    assert files_in(aside) == ["build.sh", "model.om", "model_linux_aarch64.OM"]
    assert (aside / "build.sh").read_text() == script + "# mine\n"
    assert ((bundle / "build.sh").read_text(), mine.read_text()) == (script, "mine")
    assert f"{aside}: model.om, model_linux_aarch64.OM" in moved
    assert "still holds your converted.engine." in doubtful
    assert edited.startswith("build.sh in ")
    assert "model.outdated-1: model.om" in npucore.export(bundle, app).warnings[1]
    assert (app / "model.outdated-1/model.om").read_text() == "model.om"
    for folder in (bundle, app / "model"):
        assert not [name for name in files_in(folder) if name.lower().endswith(".om")]
        assert (folder / "notes.txt").read_text() == "notes.txt"
    assert npucore.build(config, workspace.out).notes == ()


def test_a_scripts_results_leave_a_part_of_a_released_bundle_too(tmp_path):
    bundle = shutil.copytree(RELEASE / "small/shipping/split", tmp_path / "row")
    (bundle / "part-0/sdk").mkdir()
    (bundle / "part-0/sdk/libmodel.so").write_text("old")
    place_bundle(read_bundle(RELEASE / "demo/qnn"), bundle, QnnBackend.derived_files)
    assert files_in(bundle) == files_in(RELEASE / "demo/qnn")
    assert files_in(tmp_path / "row.outdated-1") == ["part-0/sdk/libmodel.so"]


def test_the_users_files_outlast_a_kill_in_the_middle_of_a_replacement(tmp_path):
    bundle = shutil.copytree(RELEASE / "demo/ort", tmp_path / "row")
    (bundle / "notes.txt").write_text("mine")
    bundle.rename(_outgoing(bundle))
    place_bundle(read_bundle(RELEASE / "demo/qnn"), bundle, ())
    assert (bundle / "notes.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.slow
def test_an_edited_manifest_or_index_is_refused_but_a_reformatted_one_opens(workspace):
    row = {"backend": "ascend", "target": ["Ascend310P3", "Ascend310B4"]}
    config = workspace.config(row, verify=False, preprocess=[{"normalize": {"mean": 127.5}}])
    npucore.build(config, workspace.out)
    manifest = workspace.out / "ascend-Ascend310P3/manifest.json"
    for path, before, after in [
        (workspace.out / "index.json", "ascend-Ascend310B4", "ascend-Ascend310P3"),
        (manifest, "127.5", "12.5"),
    ]:
        text = path.read_text(encoding="utf-8")
        path.write_text(text.replace(before, after), encoding="utf-8")
        with pytest.raises(npucore.InputError, match=f"{path.name}: does not match its checksum"):
            npucore.open_bundle(workspace.out, target="Ascend310P3")
        saved = json.dumps(json.loads(text), indent="\t", sort_keys=True)
        path.write_text(saved, encoding="utf-8-sig", newline="\r\n")
        npucore.open_bundle(workspace.out, target="Ascend310P3").close()

    manifest.write_text(text.replace(before, after), encoding="utf-8")
    (note,) = npucore.build(config, workspace.out).notes
    assert note.startswith("manifest.json in ")
    assert "12.5" in (workspace.out / "ascend-Ascend310P3.outdated-1/manifest.json").read_text()


_SCALARS = st.none() | st.booleans() | st.integers(-3, 3) | st.text("ab:1", max_size=2)
_JSON = st.recursive(
    _SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner), max_leaves=4
)


@given(_JSON, _JSON)
def test_two_documents_have_one_seal_only_if_they_are_equal(first, second):
    is_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (seal_of({"a": first}) == seal_of({"a": second})) == is_equal


@pytest.mark.slow
def test_a_build_sets_aside_the_reports_that_it_makes_untrue_and_no_others(workspace):
    use_model(workspace, "Relu")
    keys = {"verify": False, "gates": {"min_sqnr_db": 10}}
    config = workspace.config("ort", {"backend": "ort", "name": "second"}, **keys)
    for command in (npucore.compare, npucore.diagnose, npucore.tune, npucore.build):
        assert command(config, workspace.out).notes == ()
    report = (workspace.out / "report.json").read_bytes()

    use_model(workspace, "Tanh")
    config = workspace.config("ort", **keys)
    notes = npucore.build(config, workspace.out).notes
    assert "also holds second/, tuned.yaml, from an earlier run with another model" in notes[0]
    assert [note.split()[0] for note in notes[1:]] == [
        f"{stem}.json" for stem in ("report", "diagnosis", "tuning")
    ]
    assert (workspace.out / "report.outdated.json").read_bytes() == report
    assert all(".outdated." in path.name for path in workspace.out.glob("[!.]*.[jh]*"))

    assert npucore.compare(config, workspace.out).notes == notes[:1]
    assert sorted(p.name for p in workspace.out.glob("report*")) == ["report.html", "report.json"]


WRITES = {
    "build": (["ort"], []),
    "compare": (["ort"], ["report.json"]),
    "diagnose": ([], ["diagnosis.json"]),
    "tune": ([], ["tuning.json"]),
}


@pytest.mark.parametrize("change", [None, "model", "data", "precision"])
def test_in_every_order_what_is_outdated_is_replaced_or_named(change, workspace):
    def run(command, project, out, bundle):
        bundles, files = WRITES[command]
        project.run_notes.clear()
        with output_folder(out, project, bundles, files) as folder:
            for name in bundles:
                folder.write_bundle(name, read_bundle(RELEASE / "demo" / bundle), ())
            for name in files:
                folder.write_text(name, '{"generator": "npucore"}')
        return " ".join(project.run_notes)

    use_model(workspace, "Relu")
    orders = list(itertools.product(WRITES, repeat=2))
    with open_projects(workspace.config(), progress=False) as project:
        for first, second in orders:
            assert run(first, project, workspace.out / first / second, "ort") == ""
    use_model(workspace, "Tanh" if change == "model" else "Relu")
    keys = {
        "data": {"calibration": "evaluation.npz"},
        "precision": {"quantization": {"precision": "w8a16"}},
    }
    with open_projects(workspace.config(**keys.get(change, {})), progress=False) as project:
        for first, second in orders:
            said = run(second, project, workspace.out / first / second, "snpe" if change else "ort")
            earlier, later = (set(itertools.chain(*WRITES[name])) for name in (first, second))
            outdated = earlier - later if change else set()
            if change == "precision":  # A tuning is about every precision.
                outdated -= {"tuning.json"}
            assert bool(said) == bool(outdated), (first, second)
            assert all(("ort/" if name == "ort" else name) in said for name in outdated)


@pytest.mark.slow
def test_a_trace_and_a_reproducer_last_as_long_as_their_reports(workspace):
    use_model(workspace, "Relu")
    trace, reproducer = workspace.out / "ort.trace.json", workspace.out / "ort.reproducer"
    config = workspace.config(verify=False)
    npucore.compare(config, workspace.out)
    trace.write_text('{"generator": "npucore"}')
    Mismatch.write(SimpleNamespace(onnx=b"", inputs={}, expected={}, actual={}), reproducer)
    npucore.build(config, workspace.out)
    assert (trace.exists(), reproducer.exists()) == (True, True)
    npucore.diagnose(config, workspace.out)
    assert (trace.exists(), reproducer.exists()) == (True, False)
    npucore.build(workspace.config(verify=False, calibration="evaluation.npz"), workspace.out)
    assert not trace.exists()


@pytest.mark.slow
def test_edits_to_a_tuned_config_and_to_a_page_outlast_the_next_run(workspace):
    use_model(workspace, "Relu")
    config = workspace.config(quantization={"precision": "w8a8"}, gates={"min_sqnr_db": 10})
    tuned, page = workspace.out / "tuned.yaml", workspace.out / "tuning.html"

    def notes_on_edits(source=config):
        notes = npucore.tune(source, workspace.out, budget=0).notes
        return [note.rpartition(" ")[2] for note in notes if "Your version" in note]

    assert notes_on_edits() == []
    written = tuned.read_text(encoding="utf-8")
    tuned.write_bytes(written.replace("\n", "\r\n").encode())
    assert notes_on_edits() == []

    tuned.write_text(written + "# mine\n", encoding="utf-8")
    page.write_bytes(page.read_bytes() + b"<p>mine")
    assert notes_on_edits(tuned) == ["tuned.edited-1.yaml.", "tuning.edited-1.html."]
    assert tuned.with_stem("tuned.edited-1").read_text(encoding="utf-8") == written + "# mine\n"
    assert page.with_stem("tuning.edited-1").read_bytes().endswith(b"<p>mine")

    (workspace.out / ".npucore-origins.json").unlink()
    tuned.write_text(written + "# second\n", encoding="utf-8")
    assert notes_on_edits() == ["tuned.edited-2.yaml."]
    assert tuned.with_stem("tuned.edited-1").read_text(encoding="utf-8").endswith("# mine\n")
    assert tuned.with_stem("tuned.edited-2").read_text(encoding="utf-8").endswith("# second\n")
