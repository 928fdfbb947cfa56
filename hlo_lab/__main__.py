import sys

from hlo_lab.cli import main

sys.exit(main())
