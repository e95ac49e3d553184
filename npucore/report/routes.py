"""Word the result of `selftest`."""

from collections import Counter

from npucore.report import facts
from npucore.results.selftest import RouteCheck, SelfTest

HEADINGS = ["Route", "Precision", "Ran on", "Result", "Float dB", "Sim. dB", "Emu. dB", "p50 ms"]
_PLACES = {"vendor_simulator": "simulator", "reference_kernels": "kernels"}


def table_lines(result: SelfTest) -> list[list[str]]:
    """Return a line for each check that is not absent, with its agreements and its latency."""
    lines = []
    for check in result.results:
        if check.status != "absent":
            against = map(check.agreement_db.get, ("float", "vendor_simulator", "emulator"))
            cells = [f"{check.backend} {check.route}", check.precision, _place(check), check.status]
            cells += [None if decibels is None else f"{decibels:.1f}" for decibels in against]
            cells.append(facts.milliseconds(check.latency.p50_ms) if check.latency else None)
            lines.append([cell or facts.NOTHING for cell in cells])
    return lines


def names_by_detail(result: SelfTest, status: str) -> dict[str, list[str]]:
    """Return the names of the checks that have this status, grouped by their cause."""
    names: dict[str, list[str]] = {}
    for check in result.results:
        if check.status == status:
            place = _place(check)
            words = [check.backend, check.route, check.precision, place and f"on {place}"]
            names.setdefault(check.detail, []).append(" ".join(filter(None, words)))
    return names


def summary(result: SelfTest) -> str:
    """Return the number of checks with each status, and the chips that ran any."""
    tally = Counter(check.status for check in result.results)
    on_device = (c for c in result.results if c.executed_on == "device" and c.status != "absent")
    chips = ", ".join(dict.fromkeys(check.target or check.backend for check in on_device))
    devices = f"Devices: {chips}." if chips else "No device was reached."
    return f"{tally['pass']} passed, {tally['fail']} failed, {tally['absent']} absent. {devices}"


def _place(check: RouteCheck) -> str | None:
    return check.executed_on and _PLACES.get(check.executed_on, check.executed_on)
