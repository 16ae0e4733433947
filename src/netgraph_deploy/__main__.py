"""`python -m netgraph_deploy` is the `netgraph` command."""

import sys

from netgraph_deploy.cli.main import main

sys.exit(main())
