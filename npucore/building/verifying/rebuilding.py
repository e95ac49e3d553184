"""Convert or compile a row again after a fault of its target, with the faulty nodes repaired."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from npucore.building.converted import Conversion, Converted, with_inherited_overrides
from npucore.building.verifying.faults import NodeFaultError
from npucore.building.verifying.forms import Form, forms_for, in_forms
from npucore.building.verifying.prefixes import cut_at, first_faulty_node
from npucore.building.verifying.repairing import UnchangedError, repaired, with_history
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Repair
from npucore.contracts.program import SOLE
from npucore.graph.files import load_model
from npucore.graph.storing import store_model
from npucore.project.project import Project


@dataclass(frozen=True)
class Rebuilder:
    """Repairs one row. `convert` asks its target about a model, and raises RowError on a crash."""

    project: Project
    row: ResolvedRow
    convert: Callable[[Model, ResolvedRow], Converted]

    def after_crash_in_check(self, model: Model, crash: RowError) -> Converted:
        """Return the model converted, without the nodes that crash the target's checker."""

        seen: set[object] = {model.digest}

        def fault_in(candidate: Model, owners: Mapping[str, str]) -> RowError:
            node = self._crashing_node(candidate)
            if node is None:
                return crash
            node = owners.get(node, node)
            return NodeFaultError(
                crash.stage, [node], f'{crash} It does so on "{node}" ({model.nodes[node]}).'
            )

        def attempt(forms: Sequence[Form]) -> Converted:
            changed, expanded = in_forms(model, forms, self.row)
            _require_new(changed.digest, seen)
            try:
                converted = self.convert(changed, with_inherited_overrides(self.row, expanded))
            except RowError as error:
                raise (fault_in(changed, _owners(expanded)) if error.is_crash else error) from None
            Conversion({SOLE: converted}).require_accepted()
            return with_history(converted, None, expanded, model.nodes)

        def graph_forms(nodes: Sequence[str]) -> Iterator[Form]:
            return (form for form in forms_for(nodes, model, self.row) if form.kind != "width")

        fault = fault_in(model, {})
        if not isinstance(fault, NodeFaultError):
            raise fault
        return repaired(fault, graph_forms, attempt)[0]

    def _crashing_node(self, model: Model) -> str | None:
        row = replace(self.row, cuts=(), cpu_until=(), boundaries=(), max_binary_mb=None, fuse=())

        def crashes(tensors: Sequence[str]) -> bool:
            start = store_model(cut_at(load_model(model), tensors))
            try:
                self.convert(start, row)
            except RowError as error:
                return error.is_crash
            return False

        with self.project.progress.step(f"{row.name}: finding what crashes"):
            return first_faulty_node(load_model(model).graph, (), crashes)

    def after_fault(
        self,
        fault: NodeFaultError,
        conversion: Conversion,
        make: Callable[[Conversion, ResolvedRow], None],
    ) -> list[Repair]:
        """Return the repairs with which `make`, which compiles and verifies, succeeded."""
        row = conversion.inheriting_overrides(self.row)
        every = list(conversion.variants.values())
        seen: set[object] = {tuple(one.whole.digest for one in every)}

        def attempt(forms: Sequence[Form]) -> None:
            widths = {n: form.precision for form in forms if form.precision for n in form.nodes}
            overrides = widths | row.recipe.overrides
            wider = replace(row, recipe=row.recipe.model_copy(update={"overrides": overrides}))
            results = {}
            owners: dict[str, str] = {}
            for name, one in conversion.variants.items():
                model, expanded = in_forms(one.whole, forms, row)
                again = self.convert(model, with_inherited_overrides(wider, expanded))
                Conversion({name: again}).require_accepted()
                results[name] = with_history(again, one, expanded, one.whole.nodes)
                owners |= with_history(again, None, expanded, one.whole.nodes).owners
            digests = (one.whole.digest for one in results.values())
            _require_new((*digests, *sorted(widths.items())), seen)
            try:
                with self.project.progress.step(f"{row.name}: trying {forms[-1].title}"):
                    make(Conversion(results), wider)
            except NodeFaultError as another:
                another.nodes = [owners.get(node, node) for node in another.nodes]
                raise

        def forms_of(nodes: Sequence[str]) -> Iterator[Form]:
            holder = next((one for one in every if nodes[0] in one.whole.nodes), every[-1])
            return forms_for(nodes, holder.whole, row)

        return repaired(fault, forms_of, attempt)[1]


def _require_new(attempt: object, seen: set[object]) -> None:
    if attempt in seen:
        raise UnchangedError
    seen.add(attempt)


def _owners(expanded: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {node: name for name, nodes in expanded.items() for node in nodes}
