"""The README's example runs, and is explained as the README shows."""

import re
from pathlib import Path

import flashmsa
from oracle import assert_accurate

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def test_example():
    code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    names = {}
    exec(code, names)
    operands, mask = [names[x] for x in "qkv"], eval(re.search(r"mask=(.*)\)\n", code)[1])
    result = names["out"], flashmsa.attention(*operands, mask=mask, return_lse=True)[1]
    assert_accurate(result, *operands, mask=mask)
    assert str(flashmsa.explain(*operands, mask=mask, target="sm_90a")).strip() in README
