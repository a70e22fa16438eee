"""The page of `openprogram ui`: HTML made on the server, which a little JavaScript keeps up to date."""
