"""`python -m sdfg`."""

import sys

from sdfg.cli import main

sys.exit(main())
