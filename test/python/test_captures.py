"""What a function captures is never stale, and new values cost no trace and no compile."""

import contextlib
import dataclasses
import enum
import functools
import gc
import math
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import and_masks

import flashmsa
from flashmsa import masks
from flashmsa.compiler import counters
from oracle import check, random_qkv

REACH = 0


@contextlib.contextmanager
def warm(*, traces=0):
    """Asserts that the block needs no new program."""
    expected = dataclasses.replace(counters, traces=counters.traces + traces)
    yield
    assert counters == expected


def near(reach):
    return lambda b, h, q, k: q - k <= reach


def global_reach():
    return REACH


def within_global_reach(distance):
    return distance <= REACH


class Mode(enum.Enum):
    BEFORE = 1
    AFTER = 2


class Layer:
    shared = 0
    reach = 0

    @property
    def doubled(self):
        return 2 * self.reach

    def mask(self, b, h, q, k):
        return q - k <= self.reach

    __call__ = mask


class Module(torch.nn.Module):
    reach = 0

    def forward(self, b, h, q, k):
        return q - k <= self.reach


def ways_to_capture():
    """For each way, a mask that means q − k ≤ reach, and a function that sets the reach."""
    cell = 0
    layer, module, options, items, table = Layer(), Module(), {}, [0], torch.zeros(1).long()

    def set_cell(value):
        nonlocal cell
        cell = value

    def by_default(b, h, q, k, reach=0):
        return q - k <= reach

    def by_keyword(b, h, q, k, *, reach=0):
        return q - k <= reach

    def by_nested_function(b, h, q, k):
        return (lambda distance: distance <= REACH)(q - k)

    def setter(owner, name, convert=lambda value: value):
        return lambda value: setattr(owner, name, convert(value))

    partial = functools.partial(by_keyword, reach=0)
    set_global, set_layer = setter(sys.modules[__name__], "REACH"), setter(layer, "reach")
    set_option = lambda value: options.update(reach=value)
    set_item = functools.partial(items.__setitem__, 0)
    return {
        "cell": (lambda b, h, q, k: q - k <= cell, set_cell),
        "arithmetic": (lambda b, h, q, k: q - k <= (2 * cell + 1) // 2, set_cell),
        "builtins": (lambda b, h, q, k: q - k <= max(int(math.sqrt(cell**2)), 0), set_cell),
        "global": (lambda b, h, q, k: q - k <= REACH, set_global),
        "helper_result": (lambda b, h, q, k: q - k <= global_reach(), set_global),
        "helper_global": (lambda b, h, q, k: within_global_reach(q - k), set_global),
        "nested_function": (by_nested_function, set_global),
        "function_made_inside": (lambda *args: near(cell)(*args), set_cell),
        "default": (by_default, setter(by_default, "__defaults__", lambda value: (value,))),
        "keyword_default": (by_keyword, lambda n: by_keyword.__kwdefaults__.update(reach=n)),
        "partial": (partial, lambda value: partial.keywords.update(reach=value)),
        "attribute": (lambda b, h, q, k: q - k <= layer.reach, set_layer),
        "numpy": (layer.mask, setter(layer, "reach", np.int64)),
        "property": (lambda b, h, q, k: q - k <= layer.doubled // 2, set_layer),
        "class_attribute": (lambda b, h, q, k: q - k <= Layer.shared, setter(Layer, "shared")),
        "method": (layer.mask, set_layer),
        "callable": (layer, set_layer),
        "module": (module, setter(module, "reach")),
        "dict": (lambda b, h, q, k: q - k <= options["reach"], set_option),
        "dict_get": (lambda b, h, q, k: q - k <= options.get("reach", 1), set_option),
        "list": (lambda b, h, q, k: q - k <= items[-1], set_item),
        "loop": (lambda b, h, q, k: q - k <= sum(n for n in items), set_item),
        "item": (lambda b, h, q, k: q - k <= table[0].item(), table.fill_),
        "shape": (lambda b, h, q, k: q - k <= table.shape[0], table.resize_),
        "scalar_tensor": (layer.mask, setter(layer, "reach", torch.tensor)),
        "and_masks": (and_masks(layer.mask), set_layer),
    }


@pytest.mark.parametrize("way", ways_to_capture())
def test_new_value_is_seen_by_a_warm_call(way):
    mask, set_reach = ways_to_capture()[way]
    tensors = random_qkv("cpu", 40)
    set_reach(3)
    check(*tensors, mask=mask, definition=near(3))
    with warm():
        for reach in [17, 5]:
            set_reach(reach)
            check(*tensors, mask=mask, definition=near(reach))


def test_new_lambda_lengths_and_batch(device):
    for q_len in (5, 200):  # There is one kernel for short queries, and one for long.
        check(*random_qkv(device, q_len), mask=near(3))
    with warm():
        for n in range(9):
            check(*random_qkv(device, 31 * n + 1, 290 - n, batch=1 + n % 3), mask=near(n))
    with warm(traces=1):
        reach = 8
        check(*random_qkv(device), mask=lambda batch, head, i, j: i - j <= reach)


def test_new_tables_floats_and_scales(device):
    def run(length, slope, cap):
        doc = torch.randint(3, [length], device=device)
        check(
            *random_qkv(device, length),
            mask=lambda b, h, q, k: doc[q] == doc[k],
            score_mod=lambda s, b, h, q, k: s.clamp(max=cap) + slope[h],
            scale=cap / 10,
        )

    run(70, torch.rand(2, device=device), 1.0)
    with warm():
        run(131, torch.rand(8, device=device)[1::3], 2.5)


@pytest.mark.parametrize("where", ["cpu", "device"])
def test_scalar_tensor_changed_in_place(device, where):
    reach = torch.tensor(3, device=device if where == "device" else "cpu")
    check(*random_qkv(device), mask=near(reach))
    with warm():
        check(*random_qkv(device), mask=near(reach.fill_(90)))


def test_named_masks_with_new_parameters():
    tensors = random_qkv("cpu", 40)
    flashmsa.attention(*tensors, mask=masks.window(1) | masks.global_tokens(1), return_lse=True)
    with warm():
        definition = lambda b, h, q, k: (q - k <= 7) & (k - q <= 2) | (q < 4) | (k < 4)
        check(*tensors, mask=masks.window(7, 2) | masks.global_tokens(4), definition=definition)


def test_change_of_type():
    for reach in [3, 2**40, -(2**40), 2.5, True, torch.tensor(4), 3]:
        check(*random_qkv("cpu", 40), mask=near(reach))


def test_divisors_are_compiled_in():
    def every(step):
        return lambda b, h, q, k: (q - k) % step == 0

    tensors = random_qkv("cpu", 40)
    assert "arith.constant 13 : i64" in flashmsa.to_mlir(*tensors, mask=every(13))
    for step in [3, 4]:
        check(*tensors, mask=every(step))
    with warm():
        check(*tensors, mask=every(3))


def test_branch_on_a_captured_number():
    def mask_for(reach):
        return lambda b, h, q, k: q - k <= reach if reach > 0 else k <= q

    tensors = random_qkv("cpu", 40)
    for reach in [4, 0]:
        check(*tensors, mask=mask_for(reach))
    with warm():
        for reach in [9, -5, 1]:
            check(*tensors, mask=mask_for(reach))


def test_branches_on_other_captures():
    state = SimpleNamespace()
    marker = object()
    conditions = [
        (lambda x: x is None, None, 1),
        (lambda x: x is Mode.BEFORE, Mode.BEFORE, Mode.AFTER),
        (lambda x: x is not marker, object(), marker),
        (lambda x: x == "before", "before", "after"),
        (lambda x: isinstance(x, int), 1, 1.0),
        (lambda x: type(x) is list, [], ()),
        (lambda x: "key" in x, {"key": 1}, {}),
        (lambda x: hasattr(x, "key"), SimpleNamespace(key=1), SimpleNamespace()),
        (lambda x: x.sum() > 0, torch.ones(2), -torch.ones(2)),
        (lambda x: x.ndim == 1, torch.ones(2), torch.ones(2, 2)),
    ]

    def mask(b, h, q, k):
        # The position makes the condition part of the trace, not one step of its replay.
        return k <= q if (lambda x, _: state.condition(x))(state.value, q) else k >= q

    for state.condition, *values in conditions:
        for state.value in values * 2:
            check(*random_qkv("cpu", 20), mask=mask)


def test_identity_tested_inside_the_function():
    first, second = object(), object()

    def mask(b, h, q, k):
        return k <= q if first is second else k >= q

    for second in [object(), first, object()]:  # noqa: B007
        check(*random_qkv("cpu", 20), mask=mask)


def test_helper_replaced():
    state = SimpleNamespace()
    for state.helper in [torch.le, torch.ge, lambda x, y: x <= y, lambda x, y: x >= y]:
        check(*random_qkv("cpu", 20), mask=lambda b, h, q, k: state.helper(k, q))


def test_two_names_for_one_table():
    def mask_for(left, right):
        return lambda b, h, q, k: left[q] == right[k]

    one, other = torch.randint(3, [2, 20])
    for right in [one, other, one]:
        check(*random_qkv("cpu", 20), mask=mask_for(one, right))


def test_function_that_cannot_be_replayed_is_traced_each_time():
    state = SimpleNamespace(reach=0, shift=torch.arange(40))

    def mask(b, h, q, k):
        import operator

        return operator.le(state.shift[q] - k, state.reach)

    def run(reach):
        state.reach = reach
        with pytest.warns(flashmsa.RetraceWarning, match="imports a module"):
            check(*random_qkv("cpu", 40), mask=mask)

    run(3)
    with warm(traces=1):
        run(11)


def test_exception_caught_inside_the_function():
    options = {}

    def mask(b, h, q, k):
        try:
            return q - k <= options["reach"]
        except Exception:
            return k <= q

    with pytest.warns(flashmsa.RetraceWarning, match="KeyError"):
        check(*random_qkv("cpu", 20), mask=mask)
    options["reach"] = 2
    check(*random_qkv("cpu", 20), mask=mask)


def test_cache_keeps_no_capture_alive():
    table = torch.arange(20)
    alive = weakref.ref(table)
    check(*random_qkv("cpu", 20), mask=functools.partial(lambda t, b, h, q, k: t[q] < k, table))
    del table
    gc.collect()
    assert alive() is None


def test_a_trace_leaves_no_tensor_to_the_cycle_collector():
    def attend():
        operands = random_qkv("cpu", 20)
        mask, bias = torch.ones(20, 20, dtype=torch.bool), torch.ones(20)
        flashmsa.attention(*operands, mask=mask, score_mod=lambda s, b, h, q, k: s + bias[k])
        return [weakref.ref(x) for x in (*operands, mask, bias)]

    gc.disable()
    try:
        assert [x() is None for x in attend()] == [True] * 5
    finally:
        gc.enable()


def test_names_are_not_code():
    name = '") + {0} \n %arg0 // é'
    options = {name: 4}
    check(*random_qkv("cpu", 20), mask=lambda b, h, q, k: q - k <= options[name])


def test_threads(device):
    tensors = random_qkv(device, 100)
    results = {}

    def work(reach):
        mask = lambda b, h, q, k: q - k <= reach
        results[reach] = flashmsa.attention(*tensors, mask=mask, return_lse=True)

    threads = [threading.Thread(target=work, args=[reach]) for reach in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for reach in range(6):
        torch.testing.assert_close(
            results[reach], check(*tensors, mask=near(reach)), rtol=0, atol=0
        )


def test_branch_on_a_comparison_of_captures():
    low = high = 0
    items = []

    def mask(b, h, q, k):
        keep = k <= q if low < high else k >= q
        for item in items:
            keep = keep & (k != item)
        return keep

    for low, high, items in [(1, 2, []), (2, 1, []), (1, 2, [3]), (1, 2, [4, 5]), (0, 5, [6])]:  # noqa: B007
        check(*random_qkv("cpu", 20), mask=mask)
