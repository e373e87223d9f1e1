"""The filter step's panel of the report: a chart of each measurement, with its thresholds and some rows near them."""
