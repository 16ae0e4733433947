"""The graph server's messages, for the server and for its clients."""
