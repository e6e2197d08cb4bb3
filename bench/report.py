"""Results as a Markdown table."""

from collections.abc import Sequence

from .contenders import FLASHMSA
from .measure import Result
from .targets import TARGETS, Target

_COLUMNS = [
    "workload", "options", "ms", "TFLOP/s", "peer", "peer ms", "speed-up", "must", "goal",
    "meets", "host µs", "compile s",
]  # fmt: skip


def line(result: Result) -> str:
    """One result, for printing as soon as it is known."""
    label = f"{result.workload:<30} {result.contender:<8} {result.options}".rstrip()
    if result.failure:
        return f"{label} FAILED {result.failure[:600]}"
    return f"{label} {result.ms:9.4f} ms {result.tflops:6.1f} TFLOP/s  error {result.error:.1e}"


def table(card: str, results: Sequence[Result]) -> str:
    peers = {result.workload: result for result in results if result.contender != FLASHMSA}
    rows = [_cells(r, peers.get(r.workload)) for r in results if r.contender == FLASHMSA]
    shown = [column for column in _COLUMNS if any(row.get(column) for row in rows)]
    lines = [shown, ["---"] * len(shown), *([row.get(c, "") for c in shown] for row in rows)]
    return f"Forward, bf16, on {card}.\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in lines)


def _cells(ours: Result, peer: Result | None) -> dict[str, str]:
    target = TARGETS[ours.workload]
    speed_up = peer.ms / ours.ms if peer and peer.ms and ours.ms else None
    bar = "{:.2f}" if target.peer else "{} ms"
    return {
        "workload": ours.workload,
        "options": ours.options,
        "ms": _number(ours.ms, 4) or "failed",
        "TFLOP/s": _number(ours.tflops, 0),
        "peer": target.peer or "",
        "peer ms": (_number(peer.ms, 4) or "failed") if peer else "",
        "speed-up": _number(speed_up, 2),
        "must": bar.format(target.must),
        "goal": bar.format(target.goal),
        "meets": _verdict(target, ours.ms, speed_up),
        "host µs": _number(ours.host_us, 0),
        "compile s": _number(ours.compile_s, 1),
    }


def _verdict(target: Target, ms: float | None, speed_up: float | None) -> str:
    if target.peer and speed_up:
        must, goal = speed_up >= target.must, speed_up >= target.goal
    elif not target.peer and ms:
        must, goal = ms <= target.must, ms <= target.goal
    else:
        return ""
    return "goal" if goal else "must" if must else "neither"


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"
