"""examples/train, at a tiny size."""

import argparse

import torch
from torch.nn.attention.flex_attention import create_block_mask

from examples.train import attentions, loss, speed
from examples.train.model import Shape


def _arguments(module, device, text):
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    return parser.parse_args(text.split(), argparse.Namespace(device=device))


def test_loss_follows_plain_attention(device):
    sizes = "--steps 25 --batch 2 --length 48 --hidden 64 --heads 1 --layers 2 --window 8"
    args = _arguments(loss, device, sizes)
    ours, plain, unmasked = (
        torch.tensor(list(loss.losses(args, attention)))
        for attention in (
            attentions.with_flashmsa,
            attentions.plain,
            lambda mask: attentions.plain(attentions.causal),
        )
    )
    assert ours[-1] < 0.7 * ours[0]
    assert 5 * (ours - plain).abs().max() < (unmasked - plain).abs().max()


def test_speed_keeps_the_rows_after_a_failure(capsys):
    sizes = "--attention none --lengths -1 64 --hidden 128 --heads 2"
    assert speed.main(_arguments(speed, "cpu", sizes)) == 1
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:4]]
    assert [row[2] == "failed" for row in rows] == [True, False]
    assert rows[1][4] == "1.000"


def test_peak_memory_of_attention_is_linear_in_the_length(cuda):
    jobs = [speed.Job("flashmsa-sparse", length, Shape(256, 2), cuda) for length in (2**15, 2**17)]
    short, long = (speed.measure(job).peak_bytes for job in jobs)
    assert long <= 4 * short


def test_layer_of_the_7b_model():
    assert Shape(4096, 32).intermediate == 11008


def test_block_mask_is_that_of_flex_attention():
    ours = attentions.block_mask(1536, "cpu")
    theirs = create_block_mask(attentions.window_and_global(), None, None, 1536, 1536, "cpu")
    torch.testing.assert_close(ours.as_tuple()[2:10], theirs.as_tuple()[2:10])
