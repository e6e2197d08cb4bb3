"""The generator of dropout, as the dialect's documentation specifies it."""

import torch

WORD = 2**32 - 1


def _split_mix(*words):
    x = 0
    for word in words:
        x = (x + word + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        x ^= x >> 31
    return x


def _mix(x):
    x = (x ^ x >> 16) * 0x85EBCA6B & WORD
    x = (x ^ x >> 13) * 0xC2B2AE35 & WORD
    return x ^ x >> 16


def kept(rate, seed, b, h, i, j):
    keys = _split_mix(seed, b, h)
    row, column = _mix(i + (keys & WORD) & WORD) | 1, _mix(j & WORD ^ keys >> 32) | 1
    return row * column & WORD >= int(torch.tensor(rate).item() * 2**32)


def next_factors(rate, device, shift=(0, 0, 0)):
    """The factors that the next call will apply, if the offsets of h, i and j are `shift`."""
    torch.manual_seed(7)
    seed = int(torch.randint(2**62, (), device=device))
    torch.manual_seed(7)

    def weight(b, heads, i, j):
        heads = (heads.flatten() + shift[0]).tolist()
        keep = [kept(rate, seed, b, h, i + shift[1], j + shift[2]) for h in heads]
        return torch.cat(keep, 1) / (1 - rate)

    return weight
