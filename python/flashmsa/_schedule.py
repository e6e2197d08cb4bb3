"""A choice of tiles and buffers for a GPU's kernels."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """The fields are options of the GPU pipelines. The compiler chooses those left at None."""

    rows: int | None = None
    columns: int | None = None
    slots: int | None = None
    held_slots: int | None = None
    hold_in_registers: bool | None = None
    overlap: bool | None = None
    turns: bool | None = None
    cache_mib: int | None = None
    warps: int | None = None
    pair_warps: bool | None = None

    def __post_init__(self) -> None:
        for name, value in self._chosen().items():
            if not isinstance(value, int):
                raise TypeError(f"{name} must be an integer or None, but is {value!r}")
            if value < 0:
                raise ValueError(f"{name} is {value}; leave it at None for the compiler's choice")

    def __str__(self) -> str:
        """As options for `msa-run --options` or FLASHMSA_OPTIONS."""
        return " ".join(f"{name.replace('_', '-')}={x:d}" for name, x in self._chosen().items())

    def __repr__(self) -> str:
        return f"Schedule({', '.join(f'{name}={x}' for name, x in self._chosen().items())})"

    def _chosen(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if value is not None}
