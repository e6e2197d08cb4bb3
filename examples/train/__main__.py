import argparse
import sys

import torch

from . import loss, speed

parser = argparse.ArgumentParser(prog="python -m examples.train")
commands = parser.add_subparsers(required=True)
for name, module in {"loss": loss, "speed": speed}.items():
    command = commands.add_parser(
        name, help=module.__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    command.add_argument("--device", choices=["cuda", "cpu"], default=device, help="where to run")
    module.add_arguments(command)
    command.set_defaults(main=module.main)

args = parser.parse_args()
sys.exit(args.main(args))
