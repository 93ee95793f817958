"""The farm's vocabulary as typed values: targets, recipes, specs, states, reasons and errors."""
