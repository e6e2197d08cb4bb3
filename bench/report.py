"""Results as Markdown tables."""

from collections.abc import Sequence

from .contenders import BACKWARD, FLASHMSA, FORWARD, PASSES
from .measure import Result
from .targets import TARGETS, Bar

_COLUMNS = [
    "workload", "options", "ms", "floor ms", "TFLOP/s", "TB/s", "peer", "peer ms", "plain ms",
    "speed-up", "must", "goal", "meets", "deterministic ms", "deterministic cost", "precise ms",
    "precise cost", "FP8 error", "host µs", "compile s",
]  # fmt: skip


def line(result: Result) -> str:
    """One result, for printing as soon as it is known."""
    label = f"{result.workload:<37} {result.timed_pass:<15} {result.contender:<8} {result.options}"
    label = label.rstrip()
    if result.failure:
        return f"{label} FAILED {result.failure[:600]}"
    rate = f"{result.tb_per_s:6.2f} TB/s" if result.tb_per_s else f"{result.tflops:6.1f} TFLOP/s"
    text = f"{label} {result.ms:9.4f} ms {rate:<14}  error {result.error:.1e}"
    if result.unquantized_error:
        text += f", and {result.unquantized_error:.1e} from the unquantized operands"
    return text


def tables(card: str, results: Sequence[Result]) -> str:
    """One for each direction that was timed, with a row for each workload and schedule."""
    peers = {(r.workload, r.timed_pass): r for r in results if r.contender != FLASHMSA}
    ours = {(r.workload, r.options, r.timed_pass): r for r in results if r.contender == FLASHMSA}
    rows: dict[str, dict[tuple[str, str], dict[str, str]]] = {FORWARD: {}, BACKWARD: {}}
    for (workload, options, timed_pass), result in ours.items():
        direction, mode = PASSES[timed_pass]
        row = rows[direction].setdefault(
            (workload, options), {"workload": workload, "options": options}
        )
        if mode:
            row |= _mode_cells(mode, result, ours.get((workload, options, direction)))
        else:
            plain = ours.get((TARGETS[workload].plain or "", options, timed_pass))
            row |= _cells(result, plain or peers.get((workload, timed_pass)))
    return "\n".join(
        f"{direction.capitalize()}, on {card}.\n\n{_markdown(list(table.values()))}"
        for direction, table in rows.items()
        if table
    )


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    shown = [column for column in _COLUMNS if any(row.get(column) for row in rows)]
    lines = [shown, ["---"] * len(shown), *([row.get(c, "") for c in shown] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _cells(ours: Result, rival: Result | None) -> dict[str, str]:
    """`rival` is the peer, or flashmsa on the plain workload."""
    target = TARGETS[ours.workload]
    bar = target.forward if ours.timed_pass == FORWARD else target.backward
    assert bar
    peer = rival.contender if rival and not target.plain else target.peer
    if peer != target.peer:
        bar = Bar()
    speed_up = rival.ms / ours.ms if rival and rival.ms and ours.ms else None
    is_time = not (target.peer or target.plain)
    must, goal = ((f"{x} ms" if is_time else f"{x:.2f}") if x else "" for x in bar)
    rival_ms = (_number(rival.ms, 4) or "failed") if rival else ""
    return {
        "ms": _number(ours.ms, 4) or "failed",
        "floor ms": _number(ours.floor_ms, 4),
        "TFLOP/s": _number(ours.tflops, 0),
        "TB/s": _number(ours.tb_per_s, 2),
        "peer": peer or "",
        "plain ms" if target.plain else "peer ms": rival_ms,
        "speed-up": _number(speed_up, 2),
        "must": must,
        "goal": goal,
        "meets": _verdict(bar, ours.ms if is_time else speed_up, is_time),
        "FP8 error": _number(ours.unquantized_error, 3),
        "host µs": _number(ours.host_us, 0),
        "compile s": _number(ours.compile_s, 1),
    }


def _mode_cells(mode: str, ours: Result, ordinary: Result | None) -> dict[str, str]:
    cost = f"{ours.ms / ordinary.ms - 1:+.0%}" if ours.ms and ordinary and ordinary.ms else ""
    return {f"{mode} ms": _number(ours.ms, 4) or "failed", f"{mode} cost": cost}


def _verdict(bar: Bar, value: float | None, is_time: bool) -> str:
    if value is None or not any(bar):
        return ""
    must, goal = (limit and (value <= limit if is_time else value >= limit) for limit in bar)
    return "goal" if goal else "must" if must else "neither"


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"
