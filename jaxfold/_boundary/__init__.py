"""Where user input is checked and converted, once, before any compiled code sees it."""
