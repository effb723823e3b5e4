from growdet.cli import main

raise SystemExit(main())
