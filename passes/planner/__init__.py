"""The planner: decides how each loop uses the machine. docs/planner.md follows a loop through its steps."""
