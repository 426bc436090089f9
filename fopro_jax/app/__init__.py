"""`fopro review`: a local server, and the page that it serves."""
