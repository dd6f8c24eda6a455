import sys

from slidemeter_client.cli import main

sys.exit(main())
