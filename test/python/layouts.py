"""Ways to store the same values."""

import math


def stored_as(order):
    inverse = [order.index(axis) for axis in range(4)]
    return lambda x: x.permute(order).contiguous().permute(inverse)


def _inside(x, padding, start=0):
    """The same values in a buffer of NaN that is larger by `padding` along each axis."""
    shape = [size + extra for size, extra in zip(x.shape, padding, strict=True)]
    buffer = x.new_full([start + math.prod(shape)], math.nan)[start:].view(shape)
    return buffer[tuple(map(slice, x.shape))].copy_(x)


LAYOUTS = {
    "length_before_heads": stored_as([0, 2, 1, 3]),
    "length_first": stored_as([2, 0, 1, 3]),
    "dim_before_length": stored_as([0, 1, 3, 2]),
    "padded": lambda x: _inside(x, [0, 1, 9, 64]),
    "odd_rows": lambda x: _inside(x, [0, 0, 0, 3]),
    "base_off_by_one": lambda x: _inside(x, [0, 0, 0, 0], start=1),
    "every_other_element": lambda x: x.repeat_interleave(2, 3)[..., ::2],
}
