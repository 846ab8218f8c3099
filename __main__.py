"""`python -m weightsmith`."""

import sys

from .cli.main import main

sys.exit(main())
