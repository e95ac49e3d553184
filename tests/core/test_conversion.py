"""A target's refusals lead to rewrites, and what is left is reported in one go."""

import pytest

import npucore
from support.models import parse

pytestmark = pytest.mark.usefixtures("faulty_plugins")


@pytest.fixture
def curves(workspace):
    return workspace.use(
        parse(
            """(float[1,16] x) => (float[1,16] y) {
                [layer] a = Gemm (x, w) [soft] b = Softplus (a) [squash] c = Tanh (b)
                [wave] y = Sin (c) }""",
            w=(16, 16),
        )
    )


def picky(*refuses, tanh=(), **keys):
    return {"backend": "picky", "options": {"refuses": list(refuses), "tanh": list(tanh)}} | keys


def refusals(row):
    return {v.node: v.reason for v in row.verdicts if v.status == "unsupported"}


def test_a_refused_node_is_rewritten_and_the_report_lists_it(curves):
    (row,) = npucore.compare(curves.config(picky("Softplus")), curves.out).results
    assert row.metrics["sqnr_db"] > 30
    (entry,) = row.rewrites
    assert (entry.node, entry.op_type, entry.reason) == ("soft", "Softplus", "No kernel.")
    assert "Log" in entry.into
    assert "Softplus" in (curves.out / "report.html").read_text(encoding="utf-8")


def test_all_that_is_left_is_named_at_once_as_the_user_knows_it(curves):
    (row,) = npucore.check(curves.config(picky("Softplus", "Log", "Tanh", "Sin"))).results
    assert refusals(row).keys() == {"soft", "squash", "wave"}
    assert not row.rewrites


def test_a_plugins_rewrite_serves_and_a_wrong_one_never_does(curves):
    rows = (
        picky("Tanh", tanh=["by_mistake"], name="wrong"),
        picky("Tanh", tanh=["by_mistake", "by_sigmoid"], name="right"),
    )
    wrong, right = npucore.check(curves.config(*rows)).results
    assert "by_mistake was tried, but it computes another result" in refusals(wrong)["squash"]
    assert right.status == "ok"
    assert "Sigmoid" in right.rewrites[0].into


def test_an_override_reaches_every_node_of_a_rewrite(curves):
    quantization = {"overrides": {"squash": "w8a16"}}
    config = curves.config(picky("Tanh", tanh=["by_sigmoid"]), quantization=quantization)
    (row,) = npucore.build(config, curves.out).results
    assert row.precisions["w8a16"] == 4


def test_a_cut_may_name_a_node_that_is_rewritten(curves):
    config = curves.config(picky("Softplus", "Tanh", "Sin", cuts=["soft"]))
    (row,) = npucore.compare(config, curves.out).results
    assert row.status == "ok", row.error
    assert row.placement.cpu_nodes == 2
    assert [entry.node for entry in row.rewrites] == ["soft"]


@pytest.mark.slow
def test_a_node_that_the_backend_miscomputes_fails_the_row_and_is_named(curves):
    row = {"backend": "faulty", "options": {"fault": "miscompute"}}
    result = npucore.build(curves.config(row, {"backend": "faulty", "name": "sound"}), curves.out)
    wrong, sound = result.results
    assert result.exit_code == 3
    assert (wrong.stage, wrong.bundle) == ("verify", None)
    assert '"squash" (Tanh) is computed wrongly' in wrong.error
    assert sound.verified_on == "emulator"

    (unchecked,) = npucore.build(curves.config(row, verify=False), curves.path / "other").results
    assert (unchecked.status, unchecked.verified_on) == ("ok", None)
