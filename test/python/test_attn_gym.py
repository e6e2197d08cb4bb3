"""The masks and score functions of the attn-gym package, against dense attention."""

import importlib
import pkgutil

import pytest
import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn.attention.flex_attention import create_mask

import flashmsa
from flashmsa.compiler import counters
from oracle import assert_accurate, random_qkv

gym = pytest.importorskip("attn_gym")

LENGTH, BATCH, HEADS = 64, 2, 2


def arguments(device):
    """For each function that makes a mask or a score function."""
    tensor = lambda values: torch.tensor(values, device=device)
    normal = lambda *shape: torch.randn(shape, device=device)
    offsets, causal = tensor([0, 20, 27, LENGTH]), gym.masks.causal_mask
    parents = [-1, *(n // 2 for n in range(LENGTH - 1))]
    tiles = torch.rand(BATCH, HEADS, 4, 4, device=device).argsort()[..., :2].int()
    tile_sizes = tensor([16, 9, 16, 3])
    edges = torch.rand(BATCH, LENGTH, LENGTH, device=device) < 0.05
    paths = gym.mods.shortest_path_edge_types(edges, torch.randint_like(edges.int(), 3), 2)
    distances = gym.mods.shortest_path_distances(edges, 3)
    masks = {
        "batchify_mask_mod": (causal, 24),
        "generate_block_diffusion_mask": (32, 4),
        "generate_dilated_sliding_window": (9, 3),
        "generate_doc_mask_mod": (gym.masks.generate_sliding_window(5), offsets),
        "generate_global_sliding_window": (3, torch.arange(LENGTH, device=device) % 29 == 1),
        "generate_jetspec_training_mask_mod": (10, 6),
        "generate_jetspec_tree_causal_mask_mod": (
            5,
            gym.masks.build_tree_ancestor_matrix(parents, device),
        ),
        "generate_morton_natten": (8, 8, 3, 5),
        "generate_natten": (8, 8, 3, 5),
        "generate_packed_causal_doc_mask_mod": (offsets,),
        "generate_prefix_lm_mask": (11,),
        "generate_shared_prefix_mask_mod": (offsets, tensor([0, 0, 0])),
        "generate_sliding_window": (7,),
        "generate_spatial_head_mask_mod": (4, 6, 10, 2, True, 8),
        "generate_sta_mask_mod_2d": ((6, 8), (4, 4), (2, 2), 10),
        "generate_sta_mask_mod_3d": ((3, 4, 4), (1, 2, 4), (1, 2, 2), 10),
        "generate_temporal_head_mask_mod": (4, 6, 10, 2),
        "generate_tiled_natten": (8, 8, 3, 5, 4, 2),
        "generate_vision_cross_attention_mask_mod": (tensor([[0, 30], [25, 60]]), 32),
        "generate_vsa_mask_mod": (tiles, 16, tile_sizes),
        "generate_vsa_padding_mask_mod": (tile_sizes, 16),
    }
    scores = {
        "generate_activation_score_mod": (),
        "generate_alibi_bias": (HEADS,),
        "generate_graphormer_edge_bias": (normal(HEADS, 2, 3), *paths),
        "generate_graphormer_spatial_bias": (normal(HEADS, 5), distances),
        "generate_mla_rope_score_mod": (
            normal(BATCH, HEADS, LENGTH, 4),
            normal(BATCH, 1, LENGTH, 4),
            HEADS,
            0.5,
        ),
        "generate_sandwich_bias": (HEADS, LENGTH, 16, device),
        "generate_tanh_softcap": (2,),
    }
    return masks, scores


def makers(package):
    modules = [
        importlib.import_module(f"{package.__name__}.{module.name}")
        for module in pkgutil.iter_modules(package.__path__)
    ]
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if name.startswith(("generate_", "batchify_")) and name != "generate_random_lengths"
    }


MASKS, SCORES = makers(gym.masks), makers(gym.mods)


def dense_mask(mask, device, heads=HEADS):
    return create_mask(lambda b, h, i, j: mask(b, h, i, j), BATCH, heads, LENGTH, LENGTH, device)


def dense_score(score_mod):
    """Some of the functions take only single elements."""
    for axis in reversed(range(4)):
        score_mod = torch.vmap(score_mod, (0, *(0 if n == axis else None for n in range(4))))

    def apply(scores, *positions):
        with TransformGetItemToIndex():
            return score_mod(scores, *(x.flatten() for x in positions))

    return apply


def check_twice(q, k, v, functions, definitions):
    for _ in range(2):
        traces = counters.traces
        result = flashmsa.attention(q, k, v, return_lse=True, **functions)
    assert counters.traces == traces
    assert_accurate(result, q, k, v, **definitions)


def by_head(functions):
    """Gives each function a head of its own, so that they all take one compilation."""

    def joined(*arguments):
        *score, b, h, i, j = arguments
        result = None
        for n, function in enumerate(functions):
            own = function(*score, b, h % HEADS, i, j)
            result = own if n == 0 else torch.where(h == n, own, result)
        return result

    return joined


def test_every_mask(device):
    given = arguments(device)[0]
    mask = by_head([make(*given[name]) for name, make in MASKS.items()])
    q, k, v = random_qkv(device, LENGTH, heads=len(MASKS))
    dense = dense_mask(mask, device, len(MASKS))
    assert (dense.any((0, 2, 3)) & ~dense.all((0, 2, 3))).all()
    check_twice(q, k, v, {"mask": mask}, {"mask": dense})


def test_every_score_function(device):
    given = arguments(device)[1]
    functions = [make(*given[name]) for name, make in SCORES.items()]
    exact = dense_score(by_head([*functions, gym.mods.generate_tanh_softcap(3)]))
    score_mod = by_head([*functions, gym.mods.generate_tanh_softcap(3, approx=True)])
    q, k, v = random_qkv(device, LENGTH, heads=len(SCORES) + 1)
    check_twice(q, k, v, {"score_mod": score_mod}, {"score_mod": exact})


def test_gradient_of_the_approximate_tanh(device):
    q, k, v = (x.requires_grad_() for x in random_qkv(device, LENGTH))
    gradients = []
    for approx in [False, True]:
        score_mod = gym.mods.generate_tanh_softcap(3, approx)
        out = flashmsa.attention(q, k, v, score_mod=score_mod, deterministic=True)
        gradients.append(torch.autograd.grad(out.square().sum(), q))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("name", MASKS)
def test_the_kernel_for_one_mask(cuda, name):
    mask = MASKS[name](*arguments(cuda)[0][name])
    check_twice(*random_qkv(cuda, LENGTH), {"mask": mask}, {"mask": dense_mask(mask, cuda)})


def test_a_block_mask_with_the_selection_in_its_tables(device):
    q, k, v = random_qkv(device, LENGTH)
    tiles, size, sizes = arguments(device)[0]["generate_vsa_mask_mod"]
    selected = gym.masks.generate_vsa_mask_mod(tiles, size, sizes)
    blocks = gym.masks.create_vsa_block_mask(tiles, size, 4, sizes)
    result = flashmsa.flex_attention(q, k, v, block_mask=blocks, return_lse=True)
    assert_accurate(result, q, k, v, mask=dense_mask(selected, device))
