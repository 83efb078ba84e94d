"""`python -m flashlib`: in a clone, `doctor` runs this way even where nothing would install."""

from flashlib.classroom.cli import main

raise SystemExit(main())
