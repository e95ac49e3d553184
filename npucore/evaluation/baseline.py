"""What changed since an earlier report."""

import math
from collections.abc import Iterator, Mapping

from npucore.contracts.results import Baseline, Change, ComparedRow, Reference, Report

_Facts = Mapping[str, float | str | None]


def changes_since(old: Report, new: Report) -> Baseline:
    changes = list(_differences(None, _run_facts(old.reference), _run_facts(new.reference)))
    before = {row.name: row for row in old.results}
    after = {row.name: row for row in new.results}
    for name in after | before:
        then, now = before.get(name), after.get(name)
        if then and now and then.status == now.status == "ok":
            changes += _differences(name, *_row_facts(then, now))
        else:
            statuses = [{"status": row.status if row else "absent"} for row in (then, now)]
            changes += _differences(name, *statuses)
    return Baseline(created=old.created, changes=tuple(changes))


def _run_facts(reference: Reference) -> _Facts:
    return {
        "model": reference.model_sha256[:12],
        "evaluation data": reference.data_sha256[:12],
        "reference ran on": reference.executor,
        **{f"reference {name}": value for name, value in reference.metrics.items()},
    }


def _row_facts(then: ComparedRow, now: ComparedRow) -> tuple[_Facts, _Facts]:
    def facts(row: ComparedRow) -> _Facts:
        return {
            **{f"{tool} version": version for tool, version in row.versions.items()},
            **row.model_dump(include={"backend", "target", "precision", "quantizer"}),
            **row.model_dump(include={"executed_on", "samples", "artifact_bytes"}),
            **row.metrics,
            **(row.placement.model_dump(exclude={"fallback"}) if row.placement else {}),
            **row.costs,
            # Latencies of different kinds get different keys, so that they are never subtracted.
            **({_latency_key(row): row.latency.p50_ms} if row.latency else {}),
        }

    return facts(then), facts(now)


def _latency_key(row: ComparedRow) -> str:
    assert row.latency is not None
    chip = f" for {row.latency.estimated_for}" if row.latency.estimated_for else ""
    share = ", accelerator only" if row.latency.is_partial else ""
    return f"{'mean' if row.latency.is_mean else 'p50'}_ms ({row.latency.source}{chip}{share})"


def _differences(row: str | None, before: _Facts, after: _Facts) -> Iterator[Change]:
    for what in {**after, **before}:
        then, now = before.get(what), after.get(what)
        if isinstance(then, float) and isinstance(now, float) and math.isclose(then, now):
            continue
        if then != now:
            yield Change(row=row, what=what, before=then, after=now)
