"""`python -m forestkit`."""

import sys

from forestkit.cli import main

sys.exit(main())
