"""The nodes that cut out photos, and the routes behind their buttons."""
