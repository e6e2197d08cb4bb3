"""Trains one small model twice, with flashmsa and with plain attention, and prints both losses."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from . import attentions
from .attentions import Mask
from .model import Attention, Model, Shape

LEARNING_RATE = 1e-3
PRINTED_ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", type=int, default=200, help="steps of the optimiser")
    add("--batch", type=int, default=4, help="sequences in a step")
    add("--length", type=int, default=2048, help="bytes in a sequence")
    add("--hidden", type=int, default=256, help="the model's width")
    add("--heads", type=int, default=4, help="attention heads")
    add("--layers", type=int, default=4, help="layers in all")
    add("--dense-layers", type=int, default=1, help="first layers, which see all earlier tokens")
    add("--window", type=int, default=attentions.WINDOW, help="how far back the other layers see")


def main(args: argparse.Namespace) -> int:
    print("| step | flashmsa | plain attention |\n| --- | --- | --- |")
    runs = losses(args, attentions.with_flashmsa), losses(args, attentions.plain)
    largest = 0.0
    for step, (ours, plain) in enumerate(zip(*runs, strict=True), 1):
        largest = max(abs(ours - plain), largest)
        if step == 1 or step % max(args.steps // PRINTED_ROWS, 1) == 0:
            print(f"| {step} | {ours:.4f} | {plain:.4f} |", flush=True)
    print(f"\nThe largest difference at any step is {largest:.4f}.")
    return 0


def losses(args: argparse.Namespace, attention: Callable[[Mask], Attention]) -> Iterator[float]:
    """Every run starts from the same weights and sees the same batches."""
    sparse = attentions.window_and_global(args.window)
    masks = [attentions.causal if n < args.dense_layers else sparse for n in range(args.layers)]
    torch.manual_seed(0)
    model = Model(256, Shape(args.hidden, args.heads), [*map(attention, masks)]).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    for tokens in _batches(args):
        with torch.autocast(args.device, torch.bfloat16):
            logits = model(tokens[:, :-1])
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


def _batches(args: argparse.Namespace) -> Iterator[torch.Tensor]:
    """The bytes of a text that is at hand wherever this runs: the source of `torch.nn`."""
    paths = sorted(Path(torch.nn.__file__).parent.rglob("*.py"))
    text = torch.frombuffer(bytearray().join(map(Path.read_bytes, paths)), dtype=torch.uint8)
    sequences, generator = text.unfold(0, args.length + 1, 1), torch.Generator().manual_seed(0)
    for _ in range(args.steps):
        starts = torch.randint(len(sequences), [args.batch], generator=generator)
        yield sequences[starts].to(args.device, torch.int64)
