"""One file a method: its criterion and its starts."""
