"""Quantize a model by a recipe. Every backend shares this, which makes rows comparable."""

from pathlib import Path

from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import counted
from npucore.contracts.plan import Plan, RangeMethod
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.records import updated
from npucore.contracts.stages import Calibration
from npucore.graph.editing import Editor
from npucore.graph.files import load_model
from npucore.graph.storing import store_model
from npucore.host.keys import key_of
from npucore.quant.adapting.adaptation import Round
from npucore.quant.algorithms.rotation import rotate_outliers
from npucore.quant.methods import METHODS
from npucore.quant.operands import ROW_NORMS
from npucore.quant.planning.deciding import Decider
from npucore.quant.planning.imported import with_copies
from npucore.quant.planning.sharing import SharedDecisions
from npucore.quant.prepared import Prepared
from npucore.quant.writers.models import apply_decisions


class Engine:
    """Quantizes by a recipe, within a target's rules: prepares, decides, and applies the plan."""

    def __init__(
        self, recipe: Recipe, rules: TargetRules, method: RangeMethod | None = None
    ) -> None:
        self._method = method or METHODS.get(recipe.method, RangeMethod())
        self._recipe = recipe
        self._rules = rules

    @property
    def digest(self) -> str:
        """Return a digest of all that decides its results, other than the model and the data."""
        return key_of(self._recipe, self._rules, self._method)

    def quantize(
        self, model: Model, calibration: Calibration | None, folder: Path, unrounded: bool = False
    ) -> Quantized:
        """Return the quantized model. With `unrounded`, also keep the weights before rounding."""
        prepared = self.prepare(model, calibration)
        while adapted := self.adapt(prepared, calibration):
            prepared = adapted
        return self.quantize_prepared(prepared, calibration, folder, unrounded)

    def prepare(self, model: Model, calibration: Calibration | None) -> Prepared:
        """Return the model whose statistics `quantize_prepared` will ask for."""
        recipe = self._recipe
        if calibration is None or recipe.quantizer == "vendor" or not _may_adjust(model, recipe):
            return Prepared(model, recipe)
        model, recipe, notes = self._rotated(model, calibration)
        return Prepared(model, recipe, tuple(notes))

    def adapt(self, prepared: Prepared, calibration: Calibration | None) -> Prepared | None:
        """Return the model without some of what the target would get wrong, or None if it is right.

        New nodes need precisions and ranges of their own, so call this until it returns None.
        """
        model, recipe = prepared.model, prepared.recipe
        decider = self._decider(prepared, calibration)
        if decider.is_float32:
            return None
        graph = load_model(model)
        facts = decider.facts(graph.clone())
        changes = Round(Editor(graph), facts, recipe, self._rules, prepared.history)
        if not changes.run(keeps_tensors=model.imported is not None):
            return None
        adapted = store_model(graph)
        copies = changes.copies()
        return Prepared(
            updated(adapted, imported=model.imported and with_copies(model.imported, copies or {})),
            recipe.model_copy(update={"overrides": recipe.overrides | changes.overrides}),
            (*prepared.notes, *changes.notes),
            changes.history,
            measured=None if copies is None else prepared.measured or model,
            copies={} if copies is None else {**prepared.copies, **copies},
        )

    def quantize_prepared(
        self,
        prepared: Prepared,
        calibration: Calibration | None,
        folder: Path,
        unrounded: bool = False,
        shared: SharedDecisions | None = None,
    ) -> Quantized:
        """Do the rest of `quantize`. The variants of one model all pass the same `shared`."""
        model, recipe = prepared.model, prepared.recipe
        if recipe.quantizer == "vendor":
            plan = Plan(precisions=dict.fromkeys(model.nodes, recipe.precision))
            return Quantized(
                source=model, model=model, simulation=None, plan=plan, warnings=prepared.notes
            )
        decider = self._decider(prepared, calibration)
        decisions = decider.decide(folder, unrounded=unrounded, shared=shared)
        return apply_decisions(decisions, self._rules, folder)

    def _decider(self, prepared: Prepared, calibration: Calibration | None) -> Decider:
        return Decider(prepared, calibration, self._rules, self._method)

    def _rotated(self, model: Model, calibration: Calibration) -> tuple[Model, Recipe, list[str]]:
        """Apply outlier rotation, which changes tensors and so must come before the statistics."""
        recipe = self._recipe
        is_narrow = recipe.precision.activation_bits == 8 and not self._rules.integer_layers
        norms = ROW_NORMS if is_narrow else ("RMSNormalization",)
        if "rotation" not in recipe.algorithms or set(norms).isdisjoint(model.nodes.values()):
            return model, recipe, []
        editor = Editor(load_model(model))
        added = rotate_outliers(editor, calibration.samples() if is_narrow else None)
        if added is None:
            return model, recipe, []
        given = recipe.overrides
        inherited = {new: given[old] for new, old in added.items() if old in given}
        if recipe.precision == Precision.W4A16 and Precision.W8A16 in self._rules.precisions:
            # The whole stream passes through an added layer, which 4 bits would blur.
            inherited = dict.fromkeys(added, Precision.W8A16) | inherited
        rotated = store_model(editor.model)
        layers = sum(rotated.nodes[name] == "Gemm" for name in added)
        note = f"Outliers were rotated into the weights, which added {counted(layers, 'layer')}."
        return rotated, recipe.model_copy(update={"overrides": given | inherited}), [note]

    def sketch(self, model: Model, folder: Path) -> Quantized:
        """Return the model in its final types, with placeholder ranges, to ask a target about."""
        decisions = self._decider(Prepared(model, self._recipe), None).sketch(folder)
        return apply_decisions(decisions, self._rules, None)


def _may_adjust(model: Model, recipe: Recipe) -> bool:
    # Imported encodings were made for the weights as they are.
    return recipe.has_integers and bool(recipe.algorithms) and model.imported is None
