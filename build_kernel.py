#!/usr/bin/env python3
"""`quora-kernel build`, from a checkout."""

import sys

from quora_kernel.workbench.cli import main

if __name__ == "__main__":
    main(["build", *sys.argv[1:]])
