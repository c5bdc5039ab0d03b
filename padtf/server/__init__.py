"""The HTTP server and its web page. Only `padtf serve` imports this package."""
