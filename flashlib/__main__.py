"""`python -m flashlib`: in a clone, `doctor` runs this way even where nothing would install."""

from flashlib.cli.main import main

raise SystemExit(main())
