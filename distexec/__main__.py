import sys

from distexec.cli.main import main

sys.exit(main())
