"""Runs the command, for `python -m hlo_lab`."""

import sys

from hlo_lab.cli import main

sys.exit(main())
