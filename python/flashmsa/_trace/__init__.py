"""Turns mask and score functions into regions of the flashmsa dialect.

`attention` is the entry. Functions run on stand-ins for what they capture (`capture`, `number`)
and on tensors without data (`tensor`). Operators on those (`pointwise`, `structural`) write IR
(`array`, `scalar`). Everything else that a function does goes into a `replay`.
"""
