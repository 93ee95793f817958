raise SystemExit("This package is deprecated. Use mended.")
