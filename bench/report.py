"""Results as Markdown tables."""

from collections.abc import Sequence

from .contenders import BACKWARD, DETERMINISTIC, FLASHMSA, FORWARD
from .measure import Result
from .targets import TARGETS, Bar

_COLUMNS = [
    "workload", "options", "ms", "TFLOP/s", "peer", "peer ms", "speed-up", "must", "goal",
    "meets", "deterministic ms", "deterministic cost", "host µs", "compile s",
]  # fmt: skip


def line(result: Result) -> str:
    """One result, for printing as soon as it is known."""
    label = f"{result.workload:<30} {result.timed_pass:<13} {result.contender:<8} {result.options}"
    label = label.rstrip()
    if result.failure:
        return f"{label} FAILED {result.failure[:600]}"
    return f"{label} {result.ms:9.4f} ms {result.tflops:6.1f} TFLOP/s  error {result.error:.1e}"


def tables(card: str, results: Sequence[Result]) -> str:
    """One for each direction that was timed, with a row for each workload and schedule."""
    peers = {(r.workload, r.timed_pass): r for r in results if r.contender != FLASHMSA}
    ours = {(r.workload, r.options, r.timed_pass): r for r in results if r.contender == FLASHMSA}
    rows: dict[str, dict[tuple[str, str], dict[str, str]]] = {FORWARD: {}, BACKWARD: {}}
    for (workload, options, timed_pass), result in ours.items():
        table = rows[FORWARD if timed_pass == FORWARD else BACKWARD]
        row = table.setdefault((workload, options), {"workload": workload, "options": options})
        if timed_pass == DETERMINISTIC:
            row |= _deterministic_cells(result, ours.get((workload, options, BACKWARD)))
        else:
            row |= _cells(result, peers.get((workload, timed_pass)))
    return "\n".join(
        f"{direction.capitalize()}, bf16, on {card}.\n\n{_markdown(list(table.values()))}"
        for direction, table in rows.items()
        if table
    )


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    shown = [column for column in _COLUMNS if any(row.get(column) for row in rows)]
    lines = [shown, ["---"] * len(shown), *([row.get(c, "") for c in shown] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _cells(ours: Result, peer: Result | None) -> dict[str, str]:
    target = TARGETS[ours.workload]
    bar = target.forward if ours.timed_pass == FORWARD else target.backward
    assert bar
    speed_up = peer.ms / ours.ms if peer and peer.ms and ours.ms else None
    unit = "{:.2f}" if target.peer else "{} ms"
    return {
        "ms": _number(ours.ms, 4) or "failed",
        "TFLOP/s": _number(ours.tflops, 0),
        "peer": target.peer or "",
        "peer ms": (_number(peer.ms, 4) or "failed") if peer else "",
        "speed-up": _number(speed_up, 2),
        "must": unit.format(bar.must),
        "goal": unit.format(bar.goal),
        "meets": _verdict(bar, speed_up if target.peer else ours.ms, is_time=not target.peer),
        "host µs": _number(ours.host_us, 0),
        "compile s": _number(ours.compile_s, 1),
    }


def _deterministic_cells(ours: Result, ordinary: Result | None) -> dict[str, str]:
    cost = f"{ours.ms / ordinary.ms - 1:+.0%}" if ours.ms and ordinary and ordinary.ms else ""
    return {"deterministic ms": _number(ours.ms, 4) or "failed", "deterministic cost": cost}


def _verdict(bar: Bar, value: float | None, is_time: bool) -> str:
    if value is None:
        return ""
    must, goal = (value <= limit if is_time else value >= limit for limit in bar)
    return "goal" if goal else "must" if must else "neither"


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"
