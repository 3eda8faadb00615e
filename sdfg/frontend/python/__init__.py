"""Python as traced code sees it: its source, control flow, numbers and built-ins."""
