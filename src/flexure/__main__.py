from flexure.cli import main

raise SystemExit(main())
