"""`python -m pdrl`, which is the `pdrl` command."""

import sys

from pdrl.cli import main

sys.exit(main())
