import sys

from slidemeter.cli import main

sys.exit(main())
