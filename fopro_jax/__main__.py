import sys

from fopro_jax.cli.main import main

sys.exit(main())
