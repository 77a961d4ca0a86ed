"""The only stage that solves. Every other one obeys the locks or stops."""
