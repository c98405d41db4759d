import sys

from logit_sql.interfaces.cli import main

sys.exit(main())
